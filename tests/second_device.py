"""Runs both stages, every learner, resuming and evaluation on a device that is not the CPU, without a GPU.

The device is PyTorch's spare backend. Each of its tensors hides a CPU tensor that does the arithmetic, and an operation
fails if CUDA would refuse it. CUDA's random numbers, rounding and libraries are not modelled.

usage: second_device.py kuaishou|taobao RECIPE DATA
"""

import contextlib
import functools
import sys

import torch
from torch.utils import _pytree as pytree
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing


class Driver(backend_registration._DummyBackendModule):
    _initialized = False
    get_amp_supported_dtype = staticmethod(lambda: [torch.float16])
    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: torch.set_rng_state(state))
    device = staticmethod(contextlib.nullcontext)


backend_registration._setup_privateuseone_for_python_backend("second", Driver())
torch.__future__.set_swap_module_params_on_conversion(True)
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device("second:0")


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    operations = 0

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, **layout, device=DEVICE)
        tensor.hidden = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, *args, **(kwargs or {}))

    def numpy(self, **_):
        raise TypeError("a tensor must be moved to the CPU before NumPy can read it")

    def tolist(self):
        return self.hidden.tolist()

    def __format__(self, spec):
        return format(self.hidden, spec)

    def __reduce_ex__(self, protocol):
        return self.hidden.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin


def refusal(operator, args, kwargs, tensors):
    """What CUDA would object to, if anything."""
    name = operator.overloadpacket.__name__.strip("_")
    on_host = [each for each in tensors if not isinstance(each, Remote)]
    if kwargs.get("generator") is not None:
        return "a generator of the CPU"
    if name in ("mm", "bmm", "addmm", "baddbmm", "mv", "dot") and not args[0].is_floating_point():
        return "a product of integer matrices"
    if name == "copy":
        return None
    if name in ("index", "index_put", "index_put_impl"):  # indices may be on the host, and nothing else
        on_host = [each for each in on_host if each is args[0] or (len(args) > 2 and each is args[2] and each.ndim)]
    elif torch.Tag.pointwise in operator.tags or name in ("fill", "masked_fill"):  # so may a number that is only read
        on_host = [each for each in on_host if each.ndim or (each is args[0] and operator._schema.is_mutable)]
    return "tensors of two devices" if on_host and len(on_host) < len(tensors) else None


def compute(operator, *args, **kwargs):
    Remote.operations += 1
    tensors = [each for each in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(each)]
    if cause := refusal(operator, args, kwargs, tensors):
        raise RuntimeError(f"{operator} was given {cause}")
    plain_args, plain_kwargs = pytree.tree_map_only(Remote, lambda each: each.hidden, (args, kwargs))
    destination = kwargs.get("device")
    result = operator(*plain_args, **{**plain_kwargs, **({"device": "cpu"} if destination else {})})
    if result is None or (destination and destination.type == "cpu"):
        return result
    if operator.overloadpacket is torch.ops.aten.copy_:
        return args[0]
    if (out := kwargs.get("out")) is not None and out.shape != result.shape:  # it was resized
        out.data, out.hidden = Remote(result), result
        return out
    result = pytree.tree_map_only(torch.Tensor, Remote, result)
    return return_and_correct_aliasing(operator, args, kwargs, result) if tensors else result


def gru_cell(from_input, from_state, state, input_bias, state_bias):
    """Off the CPU, a GRU asks for this fused kernel."""
    width, from_input, from_state = state.shape[1], from_input + input_bias, from_state + state_bias
    reset, keep = (from_input + from_state)[:, : 2 * width].sigmoid().chunk(2, 1)
    return torch.lerp((from_input[:, 2 * width :] + reset * from_state[:, 2 * width :]).tanh(), state, keep), state


def built_then_moved(build, *args, device=None, **kwargs):
    return build(*args, **kwargs).to(device) if device else build(*args, **kwargs)


kernels = torch.library.Library("aten", "IMPL")
kernels.impl("_thnn_fused_gru_cell", gru_cell, "AutogradPrivateUse1")
for (
    factory
) in "empty empty_strided zeros ones full scalar_tensor eye arange linspace rand randn randint randperm".split():  # noqa: SIM905
    for overload in (
        getattr(packet := getattr(torch.ops.aten, factory), each)
        for each in getattr(torch.ops.aten, factory).overloads()
    ):
        if overload._schema.overload_name in ("", "memory_format", "start", "start_step", "generator", "low"):
            kernels.impl(overload, functools.partial(compute, overload), "PrivateUse1")
torch.tensor = functools.partial(built_then_moved, torch.tensor)
torch.as_tensor = functools.partial(built_then_moved, torch.as_tensor)


def check_the_pretence():
    here, there = torch.ones(2), torch.ones(2, device=DEVICE)
    for mistake in (lambda: here + there, there.numpy, lambda: here[there.long()], lambda: torch.cat((here, there))):
        with contextlib.suppress(RuntimeError, TypeError):
            mistake()
            sys.exit("the second device let a mistake through")


def main(environment, recipe, data):
    from every_command import run_every_command

    from core.evaluation import fit_quality
    from core.planning import search
    from core.runs import commands, training
    from core.tasks import taobao

    search._STEPS, taobao.FINAL_USERS, fit_quality.TAOBAO_ROWS = 4, 8, 100  # every operation is slow here
    training.draw_curves = lambda *_: None
    training.choose_device = commands.choose_device = lambda *_, **__: DEVICE
    run_every_command(environment, recipe, data, lambda: Remote.operations)


if __name__ == "__main__":
    check_the_pretence()
    main(*sys.argv[1:])
