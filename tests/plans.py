"""Reading from a posterior how it was planned and repaired."""


def changes_of(post):
    """The names of the reductions and reparameterisations that were applied."""
    plan = post.solution.plan
    return [*plan.reductions, *plan.reparameterisations]


def repairs_of(post):
    """The names of the repairs that were taken, in order."""
    return [repair.name for repair in post.solution.plan.repairs]
