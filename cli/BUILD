cc_library(
    name = "main",
    srcs = ["main.cc"],
    visibility = ["//:__pkg__"],
    deps = [
        "//base:clock",
        "//base:version",
        "//cli/commands",
        "//cli/commands:balance",  # keep
        "//cli/commands:bench",  # keep
        "//cli/commands:certs",  # keep
        "//cli/commands:demo",  # keep
        "//cli/commands:expert",  # keep
        "//cli/commands:forward",  # keep
        "//cli/commands:health",  # keep
        "//cli/commands:inspect",  # keep
        "//cli/commands:probe_gpu",  # keep
        "//cli/commands:router",  # keep
        "//cli/commands:serve",  # keep
        "//cli/commands:status",  # keep
        "//cli/commands:up",  # keep
        "//cli/flags:settings",
        "//cli/output:help_formatter",
        "//cli/output:logging",
        "//kernels/cpu:instruction_sets",
        "//launcher:gpu_probe",
        "//rpc:transport",
        "@env//:absl",
    ],
)
