"""What is timed on the GPU: each kernel's forms, and the whole networks."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from tests.oracles import gpu_cases as cases
from tests.oracles.dreudc import like_authors
from tests.oracles.gpu_checks import BF16, FP32, judge
from tests.oracles.sgsformer import Literal
from udclib.kernels import fast_kernels, fsas
from udclib.models import DREUDC, SGSFormer

#: Rows by name. Each holds its forms by name, Triton's last.
Rows = dict[str, dict[str, Callable[[], object]]]
#: The rows, and a check that the forms agree.
Job = tuple[Rows, Callable[[], str]]

_ROW_NAMES = {False: "forward", True: "forward + backward"}
_SECONDS_PER_FORM = 0.1


def operation(make: Callable[[], cases.Case], dtype: torch.dtype) -> Job:
    case = make()
    forms = {"literal": case.literal, "plain": case.plain, "Triton": case.triton}
    rows = _operation_rows(case, dtype, forms, (False, True))
    return rows, partial(_agreement, rows[_ROW_NAMES[True]], dtype)


def against_compiler(make: Callable[[], cases.Case], train: bool) -> Job:
    """A job of its own for each graph, because compiling takes far longer than all the rest."""
    # The compiler is not made to copy FSAS's constants to the GPU in every call.
    fsas._ANALYSIS, fsas._SYNTHESIS = fsas._ANALYSIS.float().cuda(), fsas._SYNTHESIS.float().cuda()
    case = make()
    forms = {"compiled": torch.compile(case.plain, dynamic=False), "Triton": case.triton}
    rows = _operation_rows(case, FP32, forms, (train,))
    return rows, partial(_agreement, rows[_ROW_NAMES[train]], FP32)


def _operation_rows(
    case: cases.Case, dtype: torch.dtype, forms: dict[str, Callable], modes: tuple[bool, ...]
) -> Rows:
    inputs = case.inputs("cuda", dtype)

    def run(form: Callable[..., Tensor], train: bool) -> tuple[Tensor, ...]:
        with torch.set_grad_enabled(train), fast_kernels(False):
            with torch.autocast("cuda", dtype, dtype != FP32):
                result = form(**inputs)
            if train:
                return result, *torch.autograd.grad(result, list(inputs.values()), result.detach())
            return (result,)

    return {
        _ROW_NAMES[train]: {name: partial(run, form, train) for name, form in forms.items()}
        for train in modes
    }


def network(kind: str, shape: cases.Shape, dtype: torch.dtype, train: bool) -> Job:
    torch.manual_seed(0)
    inputs = [torch.rand(shape, device="cuda")]
    model: nn.Module
    if kind == "DREUDC":
        model = DREUDC()
        baseline = like_authors(model)
    else:
        model = SGSFormer()
        nn.init.normal_(model.head.conv.weight, std=0.02)
        baseline = Literal(model)
        inputs.append(model.make_guide(inputs[0]))

    def run(module: nn.Module, kernels: bool) -> tuple[Tensor, ...]:
        with torch.set_grad_enabled(train), fast_kernels(kernels):
            with torch.autocast("cuda", dtype, dtype != FP32):
                result = module(*inputs)
            if not train:
                return (result,)
            module.zero_grad()
            result.square().mean().backward()
            used = (p.grad.flatten() for p in module.parameters() if p.grad is not None)
            return result, torch.cat(list(used))

    model.cuda().eval()
    forms = {"literal": partial(run, baseline.cuda().eval(), False)}
    forms |= {"plain": partial(run, model, False), "Triton": partial(run, model, True)}
    rows: Rows = {_ROW_NAMES[train]: forms}
    return rows, partial(_agreement, forms, dtype)


def _agreement(forms: dict[str, Callable], dtype: torch.dtype) -> str:
    """Compare at full size too. The plain form uses TF32 in convolutions, so this is coarse."""
    *_, plain, triton = forms.values()
    pairs = enumerate(zip(triton(), plain(), strict=True))
    found = {str(i): ((a - b).float().norm() / b.float().norm()).item() for i, (a, b) in pairs}
    return "against the plain form, " + judge(found, 1e-2 if dtype == FP32 else 1e-1)


def warm_up(rows: Rows) -> None:
    for forms in rows.values():
        for run in forms.values():
            run()
            torch.cuda.empty_cache()  # other jobs share the GPU


def print_rows(name: str, rows: Rows, profile: bool) -> None:
    """Each form's time, and how many times faster Triton is."""
    for row, forms in rows.items():
        times = {form: milliseconds(run) for form, run in forms.items()}
        cells = (f"{form} {ms:.3f} ms ({ms / times['Triton']:.1f}x)" for form, ms in times.items())
        print(f"{name}, {row}: {', '.join(cells)}", flush=True)
    if profile:
        print("   ", busiest_kernels(forms["Triton"]), flush=True)


def milliseconds(function: Callable[[], object]) -> float:
    """The time of one call among many in a row, launches included."""

    def mean_of(count: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start.record()
        for _ in range(count):
            function()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / count

    function()
    return mean_of(max(2, round(1000 * _SECONDS_PER_FORM / mean_of(1))))


def busiest_kernels(function: Callable[[], object]) -> str:
    """Where one call's time on the GPU goes."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    times = sorted((-event.self_device_time_total, event.key) for event in profile.key_averages())
    parts = ", ".join(f"{name.removeprefix('void ')[:48]} {-us:.0f}" for us, name in times[:7])
    return f"busy for {-sum(us for us, _ in times):.0f} us: {parts}"


_TOPK = partial(cases.topk, (2, 32, 1024, 1024), 2)
_FSAS = partial(cases.fsas, (2, 64, 512, 512))
_DEPTHWISE = partial(cases.depthwise, (1, 64, 1024, 1024), 3)
TIMINGS: dict[str, Callable[[], Job]] = {
    "DREUDC 1024x1024 fp32": partial(network, "DREUDC", (1, 1, 1024, 1024), FP32, False),
    "DREUDC 2048x2048 fp32": partial(network, "DREUDC", (1, 1, 2048, 2048), FP32, False),
    "DREUDC 2x512x512 bf16": partial(network, "DREUDC", (2, 1, 512, 512), BF16, True),
    "SGSFormer 1024x1024 fp32": partial(network, "SGSFormer", (1, 3, 1024, 1024), FP32, False),
    "FSAS 2x64x512x512 fp32": partial(operation, _FSAS, FP32),
    "FSAS 2x64x512x512 fp32, compiled inference": partial(against_compiler, _FSAS, False),
    "FSAS 2x64x512x512 fp32, compiled training": partial(against_compiler, _FSAS, True),
    "top-k 2x32x1024x1024 bf16": partial(operation, _TOPK, BF16),
    "top-k 2x32x1024x1024 fp32, compiled inference": partial(against_compiler, _TOPK, False),
    "top-k 2x32x1024x1024 fp32, compiled training": partial(against_compiler, _TOPK, True),
    "depth-wise 1x64x1024x1024 fp32": partial(operation, _DEPTHWISE, FP32),
    "norm 4x32x1024x1024 fp32": partial(operation, partial(cases.norm, (4, 32, 1024, 1024)), FP32),
}
