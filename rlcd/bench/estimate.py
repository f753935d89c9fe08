"""What `--dry-run` reports: the tokens, memory and time that a run would take."""

from rlcd.backbones.device import DTYPES, GB, device_memory
from rlcd.bench.timing import matrix_ceiling
from rlcd.training.defaults import fsdp_shards
from rlcd.training.effort import added_share, effort_of
from rlcd.training.plan import Plan

# The share of the matrix-multiply ceiling that a run reaches. Fast products leave more to wait for.
_CPU_FP32_EFFICIENCY, _EFFICIENCY = 0.65, 0.35
_OTHER_SECONDS = 20  # For loading, fitting and writing.


def estimate(plan: Plan) -> str:
    """Describe a run's costs. It times one matrix product, and loads no weights."""
    settings, effort = plan.settings, effort_of(plan)
    longest = max(each.size for each in plan.examples)
    pack = int(added_share(plan) * max(longest, min(settings.pack_tokens, settings.batch_tokens)))
    memory = plan.backbone.costs().memory(
        settings.method, settings.precision, pack, settings.gradient_checkpointing, fsdp_shards()
    )
    plain = plan.device.type == "cpu" and settings.precision == "fp32"
    rate = _CPU_FP32_EFFICIENCY if plain else _EFFICIENCY
    rate *= matrix_ceiling(plan.device, DTYPES[settings.precision])
    minutes = (effort.total * effort.flops / rate + _OTHER_SECONDS) / 60
    room = device_memory(plan.device)
    return "\n".join(
        [
            f"Tokens: {effort.tokens:,.0f} to train on. The longest row has {longest:,}.",
            f"Memory: about {memory / GB:.1f} GB of {room / GB:.0f} GB."
            + (f" That will not fit. {plan.memory_advice()}" if memory > room else ""),
            f"Time: about {minutes:,.{int(minutes < 10)}f} min in all.",
        ]
    )
