"""`rlcd train`: a calibrated model from labelled rows, or an estimate of what that would take."""

from argparse import Namespace

from rlcd.training.recipe import make_recipe, parse_overrides


def run(args: Namespace) -> None:
    names = "label", "state", "questions", "group", "complete_feedback", "base", "out"
    flags = {name: getattr(args, name) for name in names}
    overrides = parse_overrides(args.settings) | {k: v for k, v in flags.items() if v}
    recipe = make_recipe(args.source, overrides)

    # These take seconds to import, which a misspelt key should not have to wait for.
    from rlcd.training.estimate import estimate
    from rlcd.training.planning import plan_course
    from rlcd.training.run import run_course

    course = plan_course(recipe)
    if args.dry_run:
        print(course.describe(), estimate(course), sep="\n")
    else:
        run_course(course)
