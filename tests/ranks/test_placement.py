import pytest

from fabricsim import ScenarioError
from fabricsim.jobs.placing import place_jobs
from fabricsim.scenario.loading.load import load_scenario
from tests.builders import collective, flows, model, scenario, summary, training

NAMED = {"hostnames": "gpu[001-008]"}
NVL72 = {"node": "gb200-nvl72"}


def work(**keys):
    return collective("all-reduce", "1 MiB", **keys)


def placed(nodes, gpus_per_node, *jobs, seed=0, cluster=None):
    spec = scenario(nodes, gpus_per_node, *jobs, cluster=cluster, simulation={"seed": seed})
    return [job.gpus.tolist() for job in place_jobs(load_scenario(spec))]


def test_named_gpus_go_first_then_counts_then_the_rest():
    assert placed(4, 2, work(), work(gpus=2), work(gpus=[1, 0])) == [[4, 5, 6, 7], [2, 3], [1, 0]]


def test_hosts_give_the_rank_order_unless_sorted():
    assert placed(8, 2, work(hosts="gpu[007,002]"), cluster=NAMED) == [[12, 13, 2, 3]]
    assert placed(8, 2, work(hosts="gpu[007,002]", placement="by-topology"), cluster=NAMED) == [[2, 3, 12, 13]]


def test_random_placement_moves_whole_nodes_by_the_seed():
    first, again, other = (placed(16, 4, work(gpus=16, placement="random"), seed=seed)[0] for seed in (1, 1, 2))
    assert first == again != other
    assert first == [gpu + local for gpu in first[::4] for local in range(4)]
    assert all(gpu % 4 == 0 for gpu in first[::4])


def test_gpus_per_domain_leaves_the_rest_of_each_rack():
    assert placed(36, 4, work(gpus_per_domain=64), cluster=NVL72) == [[*range(64), *range(72, 136)]]


def test_groups_that_straddle_domains_are_pointed_out():
    def warnings(**keys):
        job = training(model(heads=16), 72, tp=16, **keys)
        return " ".join(summary(scenario(36, 4, job, cluster=NVL72), "analytic")["warnings"])

    assert "1 of 9 TP groups" in warnings()
    assert "gpus_per_domain: 64" in warnings()
    assert "straddle" not in warnings(gpus_per_domain=64)


def test_either_job_may_allow_sharing_and_flows_claim_nothing():
    assert placed(2, 1, work(), work(share_gpus=True), flows([(0, 1)], "1 MB")) == [[0, 1]] * 3
    assert placed(2, 1, work(share_gpus=True), work(gpus=[0, 1])) == [[0, 1]] * 2


def test_a_late_job_takes_free_gpus_and_then_those_of_the_first_job_to_end():
    """The long job takes 20 s."""
    long, short = collective("all-reduce", "1 TB", gpus=2), work(gpus=2)
    assert placed(4, 1, short, work(gpus=2, start="1 s"))[1] == [2, 3]
    assert placed(5, 1, long, short, work(gpus=3, start="1 s"))[2] == [2, 3, 4]
    assert placed(4, 1, long, short, work(start="1 s"), work(start="30 s"))[2:] == [[2, 3], [0, 1, 2, 3]]
    assert placed(4, 1, long, work(gpus=[0, 1], start="1 s"), work(start="30 s"))[0] == [2, 3]


@pytest.mark.parametrize("engine", ["flow", "analytic"])
def test_a_job_cannot_take_gpus_before_their_job_has_ended(engine):
    """A ring of two sends 1 GB each way, which takes 20 ms."""
    first = collective("all-reduce", "1 GB", "ring", name="first")
    after, during = (scenario(2, 1, first, first | {"name": "next", "start": start}) for start in ("1 s", "10 ms"))
    assert summary(after, engine)["time_s"] == pytest.approx(1.02, rel=1e-3)
    with pytest.raises(ScenarioError, match=r"jobs.1.start: at 10 ms .* job 'first', which has not ended"):
        summary(during, engine)


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ([work(gpus=[0, 1], name="a"), work(gpus=[1, 2])], r"jobs.1.gpus: GPU 1 .* 'a'.*share_gpus"),
        ([work(), work()], "other jobs use 16 of 16"),
        ([work(gpus=17)], "17 GPUs, but only 16"),
        ([work(gpus=[0, 16])], "no GPU 16"),
        ([work(gpus=[3, 3])], "GPU 3 is listed twice"),
        ([work(hosts="gpu009")], "jobs.0.hosts: there is no host 'gpu009'"),
        ([work(gpus_per_domain=3)], "3 is more than the 2"),
    ],
)
def test_impossible_placements_name_their_cause(jobs, message):
    with pytest.raises(ScenarioError, match=message):
        placed(8, 2, *jobs, cluster=NAMED)
