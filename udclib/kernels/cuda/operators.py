"""Make a pair of kernel launchers differentiable, in eager mode and for compilers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from udclib.errors import UDCError


class Launcher(NamedTuple):
    """A typed function that runs kernels, and one that only makes its outputs, for tracing."""

    run: Callable[..., Any]
    fake: Callable[..., Any]


def differentiable(
    name: str,
    forward: Launcher,
    backward: Launcher,
    save: Callable[..., None],
    differentiate: Callable[..., Any],
) -> Callable[..., Any]:
    """Register the custom operator ``udclib::name``, and return the function to call.

    ``save(ctx, inputs, output)`` keeps what ``differentiate(ctx, run_backward, *gradients)`` needs.
    """

    def register(suffix: str, launcher: Launcher) -> Any:
        operator = torch.library.custom_op(f"udclib::{name}{suffix}", launcher.run, mutates_args=())
        operator.register_fake(launcher.fake)
        return operator

    operator, backward_operator = register("", forward), register("_backward", backward)
    operator.register_autograd(
        lambda ctx, *gradients: differentiate(ctx, backward_operator, *gradients),
        setup_context=save,
    )

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            output = forward.run(*inputs)
            save(ctx, inputs, output)
            return output

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            if torch.is_grad_enabled():
                raise UDCError(
                    "The GPU kernels have no second derivative. "
                    "Run the model under `with udclib.kernels.fast_kernels(False):`."
                )
            return differentiate(ctx, backward.run, *gradients)

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return operator(*inputs)
        # Dispatching a custom operator takes the host longer than most kernels take the GPU.
        return Eager.apply(*inputs) if torch.is_grad_enabled() else forward.run(*inputs)

    return call
