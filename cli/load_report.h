#ifndef MOEGATE_CLI_LOAD_REPORT_H_
#define MOEGATE_CLI_LOAD_REPORT_H_

#include "moegate/v1/router.pb.h"

namespace moegate {

// Each layer's coverage and load as a table, then as a heat map of layers by
// experts, then the dead and overloaded experts. It prints on standard output,
// for `columns` characters a line.
void PrintLoadReport(const v1::DescribeResponse& description, int columns);

}  // namespace moegate

#endif  // MOEGATE_CLI_LOAD_REPORT_H_
