from moegate.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RoutingOptions(_message.Message):
    __slots__ = ("routing", "top_k", "top_p", "min_k", "max_k", "capacity_factor", "capacity", "min_capacity", "capacity_scope", "priority", "overflow", "renormalize", "epsilon", "expert_dropout", "load_bias", "seed")
    ROUTING_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    MIN_K_FIELD_NUMBER: _ClassVar[int]
    MAX_K_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FACTOR_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    MIN_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_SCOPE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    OVERFLOW_FIELD_NUMBER: _ClassVar[int]
    RENORMALIZE_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    EXPERT_DROPOUT_FIELD_NUMBER: _ClassVar[int]
    LOAD_BIAS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    routing: str
    top_k: int
    top_p: float
    min_k: int
    max_k: int
    capacity_factor: float
    capacity: int
    min_capacity: int
    capacity_scope: str
    priority: str
    overflow: str
    renormalize: bool
    epsilon: float
    expert_dropout: float
    load_bias: float
    seed: int
    def __init__(self, routing: _Optional[str] = ..., top_k: _Optional[int] = ..., top_p: _Optional[float] = ..., min_k: _Optional[int] = ..., max_k: _Optional[int] = ..., capacity_factor: _Optional[float] = ..., capacity: _Optional[int] = ..., min_capacity: _Optional[int] = ..., capacity_scope: _Optional[str] = ..., priority: _Optional[str] = ..., overflow: _Optional[str] = ..., renormalize: _Optional[bool] = ..., epsilon: _Optional[float] = ..., expert_dropout: _Optional[float] = ..., load_bias: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...

class RoutingStats(_message.Message):
    __slots__ = ("chosen", "served", "dropped", "rerouted", "mean_probability", "balance_loss", "entropy_loss")
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    SERVED_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    REROUTED_FIELD_NUMBER: _ClassVar[int]
    MEAN_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    BALANCE_LOSS_FIELD_NUMBER: _ClassVar[int]
    ENTROPY_LOSS_FIELD_NUMBER: _ClassVar[int]
    chosen: _containers.RepeatedScalarFieldContainer[int]
    served: _containers.RepeatedScalarFieldContainer[int]
    dropped: _containers.RepeatedScalarFieldContainer[int]
    rerouted: _containers.RepeatedScalarFieldContainer[int]
    mean_probability: _containers.RepeatedScalarFieldContainer[float]
    balance_loss: float
    entropy_loss: float
    def __init__(self, chosen: _Optional[_Iterable[int]] = ..., served: _Optional[_Iterable[int]] = ..., dropped: _Optional[_Iterable[int]] = ..., rerouted: _Optional[_Iterable[int]] = ..., mean_probability: _Optional[_Iterable[float]] = ..., balance_loss: _Optional[float] = ..., entropy_loss: _Optional[float] = ...) -> None: ...

class ForwardRequest(_message.Message):
    __slots__ = ("layer", "hidden_states", "mask", "options", "expert_ids", "weights", "return_routing", "checkpoint_id", "modality", "return_stats", "request_id")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_STATES_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    EXPERT_IDS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    RETURN_ROUTING_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_ID_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    RETURN_STATS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    layer: str
    hidden_states: _common_pb2.Tensor
    mask: _common_pb2.Tensor
    options: RoutingOptions
    expert_ids: _common_pb2.Tensor
    weights: _common_pb2.Tensor
    return_routing: bool
    checkpoint_id: str
    modality: _common_pb2.Tensor
    return_stats: bool
    request_id: str
    def __init__(self, layer: _Optional[str] = ..., hidden_states: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., mask: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., options: _Optional[_Union[RoutingOptions, _Mapping]] = ..., expert_ids: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., return_routing: _Optional[bool] = ..., checkpoint_id: _Optional[str] = ..., modality: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., return_stats: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class ForwardResponse(_message.Message):
    __slots__ = ("output", "expert_ids", "weights", "dropped", "capacity", "options", "rerouted", "moved", "stats", "request_id")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    EXPERT_IDS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REROUTED_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    output: _common_pb2.Tensor
    expert_ids: _common_pb2.Tensor
    weights: _common_pb2.Tensor
    dropped: int
    capacity: int
    options: RoutingOptions
    rerouted: int
    moved: int
    stats: RoutingStats
    request_id: str
    def __init__(self, output: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., expert_ids: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., dropped: _Optional[int] = ..., capacity: _Optional[int] = ..., options: _Optional[_Union[RoutingOptions, _Mapping]] = ..., rerouted: _Optional[int] = ..., moved: _Optional[int] = ..., stats: _Optional[_Union[RoutingStats, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class ForwardStreamRequest(_message.Message):
    __slots__ = ("frame", "message")
    FRAME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    frame: _common_pb2.Frame
    message: ForwardRequest
    def __init__(self, frame: _Optional[_Union[_common_pb2.Frame, _Mapping]] = ..., message: _Optional[_Union[ForwardRequest, _Mapping]] = ...) -> None: ...

class ForwardStreamResponse(_message.Message):
    __slots__ = ("frame", "message")
    FRAME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    frame: _common_pb2.Frame
    message: ForwardResponse
    def __init__(self, frame: _Optional[_Union[_common_pb2.Frame, _Mapping]] = ..., message: _Optional[_Union[ForwardResponse, _Mapping]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("model_type", "checkpoint_id", "hidden_size", "layers", "services", "covered", "max_request_bytes", "default_options", "instance_id", "quantize")
    MODEL_TYPE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_ID_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_SIZE_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    COVERED_FIELD_NUMBER: _ClassVar[int]
    MAX_REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_ID_FIELD_NUMBER: _ClassVar[int]
    QUANTIZE_FIELD_NUMBER: _ClassVar[int]
    model_type: str
    checkpoint_id: str
    hidden_size: int
    layers: _containers.RepeatedCompositeFieldContainer[LayerStatus]
    services: _containers.RepeatedCompositeFieldContainer[ServiceStatus]
    covered: bool
    max_request_bytes: int
    default_options: RoutingOptions
    instance_id: str
    quantize: str
    def __init__(self, model_type: _Optional[str] = ..., checkpoint_id: _Optional[str] = ..., hidden_size: _Optional[int] = ..., layers: _Optional[_Iterable[_Union[LayerStatus, _Mapping]]] = ..., services: _Optional[_Iterable[_Union[ServiceStatus, _Mapping]]] = ..., covered: _Optional[bool] = ..., max_request_bytes: _Optional[int] = ..., default_options: _Optional[_Union[RoutingOptions, _Mapping]] = ..., instance_id: _Optional[str] = ..., quantize: _Optional[str] = ...) -> None: ...

class LayerStatus(_message.Message):
    __slots__ = ("name", "num_experts", "top_k", "missing_experts", "stats", "requests")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUM_EXPERTS_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    MISSING_EXPERTS_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    num_experts: int
    top_k: int
    missing_experts: _containers.RepeatedScalarFieldContainer[int]
    stats: RoutingStats
    requests: int
    def __init__(self, name: _Optional[str] = ..., num_experts: _Optional[int] = ..., top_k: _Optional[int] = ..., missing_experts: _Optional[_Iterable[int]] = ..., stats: _Optional[_Union[RoutingStats, _Mapping]] = ..., requests: _Optional[int] = ...) -> None: ...

class ServiceStatus(_message.Message):
    __slots__ = ("address", "state", "problem", "device", "experts_held", "resident_bytes", "load", "name", "kernels")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    EXPERTS_HELD_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    address: str
    state: _common_pb2.ServiceState
    problem: str
    device: str
    experts_held: int
    resident_bytes: int
    load: _common_pb2.Load
    name: str
    kernels: str
    def __init__(self, address: _Optional[str] = ..., state: _Optional[_Union[_common_pb2.ServiceState, str]] = ..., problem: _Optional[str] = ..., device: _Optional[str] = ..., experts_held: _Optional[int] = ..., resident_bytes: _Optional[int] = ..., load: _Optional[_Union[_common_pb2.Load, _Mapping]] = ..., name: _Optional[str] = ..., kernels: _Optional[str] = ...) -> None: ...

class IdentifyRequest(_message.Message):
    __slots__ = ("layer",)
    LAYER_FIELD_NUMBER: _ClassVar[int]
    layer: str
    def __init__(self, layer: _Optional[str] = ...) -> None: ...

class IdentifyResponse(_message.Message):
    __slots__ = ("checkpoint_id", "settings", "block", "sha256", "samples")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CHECKPOINT_ID_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    checkpoint_id: str
    settings: _containers.ScalarMap[str, str]
    block: str
    sha256: str
    samples: _containers.RepeatedCompositeFieldContainer[TensorRange]
    def __init__(self, checkpoint_id: _Optional[str] = ..., settings: _Optional[_Mapping[str, str]] = ..., block: _Optional[str] = ..., sha256: _Optional[str] = ..., samples: _Optional[_Iterable[_Union[TensorRange, _Mapping]]] = ...) -> None: ...

class TensorRange(_message.Message):
    __slots__ = ("tensor", "offset", "bytes")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    offset: int
    bytes: int
    def __init__(self, tensor: _Optional[str] = ..., offset: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...
