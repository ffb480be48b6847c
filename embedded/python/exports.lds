/* Nothing else may meet the symbols of the other libraries in the process. */
{
  global: PyInit_extension;
  local: *;
};
