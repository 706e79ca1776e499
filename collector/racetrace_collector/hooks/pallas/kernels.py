"""Sends every Mosaic GPU kernel to JAX's interpreter, with notes in it for what the interpreter does not announce."""

import dataclasses
import inspect
import math
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax._src import core as jax_core
from jax._src import source_info_util
from jax._src.pallas import core as pallas_core
from jax._src.pallas import hlo_interpreter, mpmd, pallas_call, primitives
from jax._src.pallas.mosaic_gpu import core
from jax._src.pallas.mosaic_gpu import primitives as gpu
from jax._src.pallas.mosaic_gpu.interpret import gpu_callbacks, interpret_pallas_call, jaxpr_interpret
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
from jax.experimental import pallas

from .. import link
from . import callbacks
from .callbacks import Event, frames_of, key_of
from .recording import Buffer, PallasCall

_Interpreter = jaxpr_interpret.JaxprInterpreter
_FENCES = re.compile(r"(\s*fence\.[\w.:]+;)+\s*")
_enclosing = threading.local()
_names: dict[Any, str] = {}
"""For the variables of a jaxpr that are a Python function's parameters."""


@dataclasses.dataclass(frozen=True)
class _GridAxis:
    number: int


def _note(source: Any, action: Callable[..., None], *variables: Any, launch: PallasCall | None = None) -> Any:
    """An equation that calls `action` with an Event and the variables' values. It poses as one that has no result."""
    parameters = {"action": action, "launch": launch}
    return jax_core.new_jaxpr_eqn(list(variables), [], gpu.commit_smem_p, parameters, frozenset(), source)


def _with_equations(jaxpr: Any, equations: Iterable[Any]) -> SimpleNamespace:
    return SimpleNamespace(constvars=jaxpr.constvars, invars=jaxpr.invars, outvars=jaxpr.outvars, eqns=equations)


def _scoped(jaxpr: Any, source: Any, launch: PallasCall | None = None) -> SimpleNamespace:
    """The jaxpr, between the allocation and the release of the references that it is given."""
    refs = [(variable.aval, _names.get(variable, f"ref{n}")) for n, variable in enumerate(jaxpr.invars)]

    def enter(event: Event, *keys: Any) -> None:
        event.recording.enter_scope(event.actor)
        for (aval, name), key in zip(refs, keys, strict=True):
            _allocate(event, aval, name, np.asarray(key))

    def leave(event: Event) -> None:
        event.recording.leave_scope(event.actor)
        if launch:
            event.recording.finish(event.actor)

    return _with_equations(
        jaxpr, [_note(source, enter, *jaxpr.invars, launch=launch), *jaxpr.eqns, _note(source, leave)]
    )


def _allocate(event: Event, aval: Any, name: str, keys: Any) -> None:
    spaces = {core.MemorySpace.SMEM: "smem", pallas_core.MemorySpace.DEFAULT: "smem", core.MemorySpace.TMEM: "tmem"}

    def buffer(like: Any) -> Buffer:
        return Buffer(name, spaces.get(aval.memory_space, "gmem"), tuple(like.shape), np.dtype(like.dtype).itemsize, 0)

    if isinstance(aval, core.AbstractRefUnion):
        groups: dict[int, list[Any]] = {}
        for member, key in zip(jaxpr_interpret.union_members(aval), keys, strict=True):
            part = member.transforms[0]
            groups.setdefault(part.alias_group_idx, []).append((key_of(key), buffer(part)))
        event.recording.allocate(event.actor, list(groups.values()))
    elif isinstance(aval.dtype, (core.BarrierType, core.ClusterBarrierType)):
        names = event.recording.launch.cluster_names
        axes = tuple(names.index(axis) for axis in jax.tree.leaves(getattr(aval.dtype, "collective_axes", ())))
        for n, key in enumerate(keys.reshape(-1, keys.shape[-1])):
            label = f"{name}_{n}" if math.prod(aval.shape) > 1 else name
            event.recording.allocate_barrier(event.actor, key_of(key), label, aval.dtype.num_arrivals, axes)
    elif aval.memory_space != core.MemorySpace.REGS:
        event.recording.allocate(event.actor, [[(key_of(keys), buffer(aval))]])


def _inline_ptx(function: Any) -> str:
    from_helper = getattr(function, "__qualname__", "").startswith("inline_ptx.")
    return str(inspect.getclosurevars(function).nonlocals.get("asm", "")) if from_helper else ""


def _annotated(equation: Any) -> Iterator[Any]:
    primitive, parameters, note = equation.primitive, equation.params, partial(_note, equation.source_info)
    if primitive is primitives.run_scoped_p:
        yield equation.replace(params={**parameters, "jaxpr": _scoped(parameters["jaxpr"], equation.source_info)})
    elif primitive is mpmd.mpmd_map_p:
        end = note(lambda event: event.recording.finish(event.actor))
        bodies = tuple(_with_equations(body, [*body.eqns, end]) for body in parameters["jaxprs"])
        yield note(lambda event: event.recording.fork(event.actor, event.frames))
        yield equation.replace(params={**parameters, "jaxprs": bodies})
        yield note(lambda event: event.recording.meet(event.actor, event.frames))
    elif primitive is gpu.wgmma_wait_p:
        yield note(lambda event: event.add("wgmma_wait", value=parameters["n"]))
    elif primitive is gpu.commit_group_p:
        yield note(lambda event: event.add("commit_group"))
    elif primitive is primitives.program_id_p:  # The interpreter would answer 0 in every block.
        yield equation.replace(primitive=jax.lax.axis_index_p, params={"axis_name": _GridAxis(parameters["axis"])})
    elif primitive is gpu.inline_mgpu_p and _FENCES.fullmatch(text := _inline_ptx(parameters["mgpu_fn"])):
        if "proxy.async" in text:  # dynamic_scheduling_loop has these. Barriers here need no other fence.
            yield note(lambda event: event.add("commit_smem"))
    else:
        if primitive is gpu.inline_mgpu_p:
            yield note(partial(_gap, "an inline_mgpu function is not run"))
        elif primitive is gpu.copy_gmem_to_smem_p and parameters.get("collective_axes"):
            yield note(partial(_gap, "a collective copy is checked as if each block made its own"))
        yield equation


def _equations(jaxpr: Any) -> Iterator[Any]:
    """JAX ends a traceback where a loop's body begins. So library code, such as a pipeline's, takes its loop's line."""
    outer = getattr(_enclosing, "source", None)
    for equation in jaxpr.eqns:
        if outer and not frames_of(equation.source_info.traceback):
            equation = equation.replace(source_info=outer)
        _enclosing.source = equation.source_info  # The interpreter works through each before it asks for the next.
        yield from _annotated(equation)
    _enclosing.source = outer


def _gap(problem: str, event: Event) -> None:
    link.call("racetraceGap", f"in kernel {event.recording.launch.name}, {problem}. {link.USE_HARDWARE}")


def _extend_interpreter() -> None:
    interpret, commit, axis_index = (
        _Interpreter.interpret,
        _Interpreter._interpret_commit_smem_p,
        _Interpreter._interpret_axis_index_p,
    )

    def interpret_with_notes(self: Any, jaxpr: Any, *arguments: Any) -> Any:
        return interpret(self, _with_equations(jaxpr, _equations(jaxpr)), *arguments)

    def commit_or_note(self: Any, equation: Any, token: Any, values: Callable[[], Any]) -> Any:
        if "action" not in equation.params:
            return commit(self, equation, token, values)

        def run(token: Any, location: Any, thread: Any, *values: Any) -> Any:
            with callbacks.event(location, thread, equation.source_info, equation.params["launch"]) as event:
                equation.params["action"](event, *values)
            return token

        operands = (token, self.mesh_location, self.thread, *values())
        return jax.experimental.io_callback(run, gpu_callbacks.TOKEN_SHAPE_DTYPE, *operands), []

    def axis_or_program(self: Any, equation: Any) -> Any:
        if isinstance(axis := equation.params["axis_name"], _GridAxis):
            return jax.numpy.int32(self.mesh_location.cluster_coords[axis.number])
        return axis_index(self, equation)

    _Interpreter.interpret = interpret_with_notes
    _Interpreter._interpret_commit_smem_p, _Interpreter._interpret_axis_index_p = commit_or_note, axis_or_program


def _recorded(interpret: Callable[..., Any], *arguments: Any, jaxpr: Any, interpret_params: Any, **rest: Any) -> Any:
    name, mesh = rest.get("name") or jaxpr.debug_info.func_name, rest["mesh"]
    if jaxpr_interpret.DeviceInfo().num_devices > 1:
        link.refuse(f"kernel {name} runs on several devices, and racetrace has one")
    _enclosing.source = None
    try:
        grid, cluster, threads = interpret_pallas_call._get_grid_and_cluster_dims_and_num_threads(
            rest["grid_mapping"], mesh
        )
        launch = PallasCall(name, grid, cluster, threads, tuple(mesh.cluster_names) if mesh else ())
        parameters = dataclasses.replace(interpret_params, on_race="warn")
        return interpret(*arguments, jaxpr=_scoped(jaxpr, None, launch), interpret_params=parameters, **rest)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(". :")
        link.call("racetraceGap", f"JAX's interpreter cannot run kernel {name}: {problem}. {link.USE_HARDWARE}")
        raise


def _interpreted(create: Callable[..., Any], is_mosaic_gpu: Callable[..., bool]) -> Callable[..., Any]:
    @wraps(create)
    def run(*arguments: Any, interpret: Any = False, **keywords: Any) -> Any:
        if is_mosaic_gpu(*arguments, **keywords) and not isinstance(interpret, InterpretGPUParams):
            interpret = InterpretGPUParams()
        return create(*arguments, interpret=interpret, **keywords)

    return run


def _has_gpu_mesh(meshes_and_fns: Any, *_: object, **__: object) -> bool:
    return any(isinstance(mesh, core.Mesh) for mesh, _ in meshes_and_fns)


def _has_gpu_parameters(*_: object, mesh: object = None, compiler_params: object = None, **__: object) -> bool:
    return isinstance(mesh, core.Mesh) or isinstance(compiler_params, core.CompilerParams)


def _naming(run_scoped: Callable[..., Any]) -> Callable[..., Any]:
    """`plgpu.kernel` also runs its body through this, with the operands bound."""

    @wraps(run_scoped)
    def run(function: Any, *types: Any, **named_types: Any) -> Any:
        body, bound = (function.func, function.args) if isinstance(function, partial) else (function, ())

        def named(*refs: Any, **named_refs: Any) -> Any:
            with suppress(TypeError, ValueError):
                given = inspect.signature(body).bind_partial(*bound, *refs, **named_refs).arguments
                leaves = jax.tree.leaves_with_path(given, lambda value: isinstance(value, pallas_core.TransformedRef))
                for (parameter, *path), ref in leaves:
                    if isinstance(variable := getattr(getattr(ref, "ref", ref), "val", None), jax_core.Var):
                        _names.setdefault(variable, parameter.key + jax.tree_util.keystr(path))
            return function(*refs, **named_refs)

        return run_scoped(named, *types, **named_types)

    return run


def _unchecked(interpret: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    link.call("racetraceGap", "a pallas_call that is not for Mosaic GPU ran in JAX's generic interpreter, unchecked")
    return interpret(*arguments, **keywords)


def install() -> None:
    source_info_util.register_exclusion(str(Path(__file__).parents[1]))
    callbacks.install()
    _extend_interpreter()
    interpret_pallas_call.interpret_pallas_call = partial(_recorded, interpret_pallas_call.interpret_pallas_call)
    hlo_interpreter.pallas_call_hlo_interpret = partial(_unchecked, hlo_interpreter.pallas_call_hlo_interpret)
    mpmd._mpmd_map = _interpreted(mpmd._mpmd_map, _has_gpu_mesh)
    pallas_call._pallas_call = _interpreted(pallas_call._pallas_call, _has_gpu_parameters)
    pallas.run_scoped = primitives.run_scoped = _naming(primitives.run_scoped)
