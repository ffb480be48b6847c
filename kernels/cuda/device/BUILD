package(default_visibility = ["//kernels:__subpackages__"])

cc_library(
    name = "epilogue",
    hdrs = ["epilogue.h"],
    deps = [
        ":tile",
        ":values",
        "//kernels:activation",
    ],
)

cc_library(
    name = "instructions",
    hdrs = ["instructions.h"],
    deps = [":values"],
)

cc_library(
    name = "kernels",
    hdrs = ["kernels.h"],
    deps = [
        ":mma_kernel",
        ":tile",
        ":wgmma_kernel",
        "//kernels/cuda:commands",
        "//kernels/cuda:tile_shapes",
    ],
)

cc_library(
    name = "mma_kernel",
    hdrs = ["mma_kernel.h"],
    deps = [
        ":epilogue",
        ":loader",
        ":readers",
        ":tile",
        "//kernels/cuda:commands",
    ],
)

cc_library(
    name = "readers",
    hdrs = ["readers.h"],
    deps = [
        ":tile",
        ":values",
    ],
)

cc_library(
    name = "steps",
    hdrs = ["steps.h"],
    deps = [
        ":epilogue",
        ":values",
        "//kernels/cuda:commands",
    ],
)

cc_library(
    name = "tile",
    hdrs = ["tile.h"],
    deps = [
        ":values",
        "//kernels/cuda:commands",
        "//kernels/cuda:tile_shapes",
    ],
)

cc_library(
    name = "values",
    hdrs = ["values.h"],
    deps = [
        "//kernels:dtype",
        "//kernels:host_device",
    ],
)

cc_library(
    name = "wgmma_kernel",
    hdrs = ["wgmma_kernel.h"],
    deps = [
        ":epilogue",
        ":loader",
        ":readers",
        ":tile",
        "//kernels/cuda:commands",
    ],
)

cc_library(
    name = "enqueue",
    hdrs = ["enqueue.h"],
    deps = [
        ":instructions",
        ":kernels",
        "//kernels/cuda:launch",
        "@env//:cuda_runtime",
    ],
)

cc_library(
    name = "loader",
    hdrs = ["loader.h"],
    deps = [
        ":tile",
        ":values",
        "//kernels/cuda:commands",
    ],
)

# In an order in which each needs only the ones before it.
filegroup(
    name = "fused_kernel_sources",
    # do not sort
    srcs = [
        "tile.h",
        "loader.h",
        "readers.h",
        "epilogue.h",
        "mma_kernel.h",
        "wgmma_kernel.h",
    ],
)
