"""Kernels for rare changes: resources that change capacity, and variables that move to other resources or gain some."""

import math

from fabricsim.jit import kernel
from fabricsim.network.flow import disturbances, resources
from fabricsim.network.flow.state import Rates
from fabricsim.network.runtime.rows import as_views
from fabricsim.network.runtime.tables import Records


@kernel
def set_capacities(rates: Rates, changes: Records, now_s: float) -> None:
    """Give resources new capacities, and choose the variables on them. `changes` has the fields `id` and `capacity`."""
    views = as_views(rates)
    solver = views.solver[0]
    solver.has_faults, solver.due_s = True, now_s
    for row in range(len(changes)):
        resource = views.resources[changes[row].id]
        resource.capacity = changes[row].capacity
        resources.drop_ended_users(views, resource)
        for place in range(resource.first_user, resource.first_user + resource.user_count):
            disturbances.choose(views, views.users[place].variable)
    for place in range(solver.chosen_count):
        variable = views.variables[views.chosen[place].id]
        if variable.disturbances:
            variable.disturbed_sum_s = now_s * variable.disturbances  # a fault must not act before its time
        old_limit = variable.limit
        resources.find_limit(views, variable)
        for index in range(variable.first_edge, variable.end_edge):
            edge = views.edges[index]
            views.resources[edge.resource].demand += edge.weight * (variable.limit - old_limit)
            if variable.limit < old_limit:  # the resource may no longer be contended, and no solve would look at it
                resources.note_room(views, edge.resource, now_s, 0.0)


@kernel
def move_variables(rates: Rates, first_variable: int, models: Records, now_s: float) -> None:
    """Give variables the edges and limits of their rows in `models`. Each keeps its share of work done."""
    views = as_views(rates)
    views.solver[0].due_s = now_s
    for row in range(len(models)):
        variable, model = views.variables[first_variable + row], models[row]
        if variable.first_edge == model.first_edge:
            continue
        was_draining = variable.is_draining
        if was_draining:
            variable.disturbances, variable.booked_bytes = 0, 0.0
            disturbances.catch_up(variable, now_s)
            disturbances.choose(views, first_variable + row)
            resources.remove_variable(views, variable, now_s)
        for index in range(variable.first_edge, variable.end_edge):
            if views.edges[index].is_listed:
                resources.drop_ended_users(views, views.resources[views.edges[index].resource])
        variable.left_bytes *= model.amount_bytes / variable.amount_bytes
        variable.amount_bytes, variable.max_rate, variable.tail_s = model.amount_bytes, model.max_rate, model.tail_s
        variable.first_edge, variable.end_edge = model.first_edge, model.end_edge
        variable.slowest_link = model.slowest_link
        if was_draining:
            variable.drain_event_s = math.inf
            resources.add_variable(views, first_variable + row, now_s)


@kernel
def reveal_edges(rates: Rates, hidden: Records) -> None:
    """Give variables the edges that were hidden behind their own. `hidden` has the fields `id` and `edge_count`."""
    views = as_views(rates)
    for row in range(len(hidden)):
        variable = views.variables[hidden[row].id]
        first_hidden = variable.end_edge
        variable.end_edge += hidden[row].edge_count
        if variable.is_draining:
            resources.load_edges(views, hidden[row].id, first_hidden, 0.0)
