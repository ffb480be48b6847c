# What needs no gRPC.
cc_library(
    name = "routing",
    srcs = [
        "capacity.cc",
        "expert_choice.cc",
        "gate.cc",
        "link_estimate.cc",
        "options.cc",
        "parts.cc",
        "reply.cc",
        "routing.cc",
        "scorer.cc",
        "selection.cc",
        "tally.cc",
        "token_batch.cc",
        "weights.cc",
    ],
    hdrs = [
        "capacity.h",
        "chance.h",
        "expert_choice.h",
        "gate.h",
        "link_estimate.h",
        "options.h",
        "parts.h",
        "reply.h",
        "routing.h",
        "score_table.h",
        "scorer.h",
        "selection.h",
        "tally.h",
        "token_batch.h",
        "weights.h",
    ],
    visibility = [
        "//benchmarks:__pkg__",
        "//cli:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        "//model",
        "//placement:replica_choice",
        "//rpc:messages",
    ],
)

cc_library(
    name = "router",
    srcs = [
        "fan_out.cc",
        "ledger.cc",
        "membership.cc",
        "metrics.cc",
        "router.cc",
        "router_server.cc",
        "service_link.cc",
        "service_pool.cc",
        "task_queue.cc",
    ],
    hdrs = [
        "fan_out.h",
        "ledger.h",
        "membership.h",
        "metrics.h",
        "router.h",
        "router_options.h",
        "router_server.h",
        "service_link.h",
        "service_pool.h",
        "task_queue.h",
    ],
    visibility = ["//cli:__pkg__"],
    deps = [
        ":routing",
        "//rpc",
    ],
)

[cc_test(
    name = name,
    size = "small",
    srcs = [name + ".cc"],
    tags = ["sanitize"],
    deps = [
        ":routing",
        "//base:testing",
    ],
) for name in [
    "request_test",
    "routing_test",
]]
