"""What `--dry-run` reports: the tokens, memory and time that a run would take."""

import os

from rlcd.model.device import DTYPES
from rlcd.quality.speed import matrix_ceiling
from rlcd.training.costs import GB, device_memory
from rlcd.training.course import Course
from rlcd.training.defaults import fsdp_shards

# Training reaches roughly this share of the matrix-multiply ceiling.
_EFFICIENCY = 0.35


def estimate(course: Course) -> str:
    """Describe a run's costs. It times one matrix product, and loads no weights."""
    settings, costs, lessons = course.settings, course.costs, course.lessons
    extra = 1 + settings.open_share + settings.kl_share
    epoch, longest = sum(each.size for each in lessons), max(each.size for each in lessons)
    tokens = epoch * extra * settings.epochs * course.steps / len(course.schedule)
    tokens *= course.recipe.folds or 1  # The folds and the last run see each row that often.
    pack = int(extra * max(longest, min(settings.pack_tokens, settings.batch_tokens)))
    checkpointing = settings.gradient_checkpointing
    memory = costs.memory(settings.method, settings.precision, pack, checkpointing, fsdp_shards())
    context = sum(each.size**2 for each in lessons) / epoch / 2
    flops = costs.flops_per_token(context, settings.method)
    flops += checkpointing * costs.flops_per_token(context)
    rate = _EFFICIENCY * matrix_ceiling(course.device, DTYPES[settings.precision])
    minutes = tokens * flops / rate / int(os.environ.get("WORLD_SIZE", 1)) / 60
    room = device_memory(course.device)
    return "\n".join(
        [
            f"Tokens: {tokens:,.0f} in all. The longest row has {longest:,}.",
            f"Memory: about {memory / GB:.1f} GB of {room / GB:.0f} GB."
            + (f" That will not fit. {course.memory_advice()}" if memory > room else ""),
            f"Time: about {max(1, minutes):,.0f} min of training, and then calibration.",
        ]
    )
