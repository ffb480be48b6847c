"""One remote MoE layer as a torch module."""

from typing import Any

import torch

from moegate.client import channel
from moegate.client.blocking_client import Client
from moegate.client.frames import Option, set_options
from moegate.client.reply import Routing
from moegate.layers import openmp
from moegate.native.pool import LocalClient
from moegate.v1 import router_pb2


class RemoteMoE(torch.nn.Module):
    """An MoE layer that a router computes. It has no parameters.

    No gradient can pass through it, so it raises if its input requires one.

    Args:
        router: a `Client`, or a router's HOST:PORT.
        layer: the layer's index in the model.
        return_stats: whether `last_routing` has `stats`.
        **options: routing options, such as `top_k` and `capacity_factor`.

    Attributes:
        options, return_stats: as given. They may be changed between calls.
        last_routing: the `Routing` of the latest call, or None before the first.
    """

    __module__ = "moegate"  # Pickles record the public name, as for the other public classes.

    def __init__(
        self,
        router: Client | str = channel.DEFAULT_ROUTER,
        layer: str | int = 0,
        *,
        return_stats: bool = False,
        **options: Option,
    ) -> None:
        super().__init__()
        set_options(router_pb2.RoutingOptions(), options)  # A wrong option fails here.
        self.client = router if isinstance(router, Client) else Client(router)
        self.layer = str(layer)
        self.return_stats = return_stats
        self.options: dict[str, Any] = options
        self.last_routing: Routing[torch.Tensor] | None = None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        hidden_states: torch.Tensor,
        mask: torch.Tensor | None = None,
        modality: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Returns the layer's output. See `Client.forward` for the arguments."""
        client = self.client
        if isinstance(client, LocalClient) and client.computes_on_calling_thread:
            client.use_team(openmp.team_function())
        elif isinstance(client, LocalClient) or channel.is_loopback(client.address):
            openmp.pause_threads()
        reply = client.forward(
            self.layer,
            hidden_states,
            mask=mask,
            modality=modality,
            return_stats=self.return_stats,
            **self.options,
        )
        self.last_routing = reply.routing
        return reply.output

    def extra_repr(self) -> str:
        return f"router={self.client.address!r}, layer={self.layer!r}"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"last_routing": None}


def remote_layers(model: torch.nn.Module) -> dict[str, RemoteMoE]:
    """Returns a model's remote layers, by layer name."""
    return {module.layer: module for module in model.modules() if isinstance(module, RemoteMoE)}
