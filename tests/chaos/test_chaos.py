"""The short version of ./dev chaos."""

from chaos.campaign import Campaign
from chaos.faults import KINDS
from chaos.hosts import Hosts
from chaos.recipe import Recipe
from harness import BUILD


def test_a_job_that_has_had_every_kind_of_fault_ends_as_an_unbroken_one(hosts: Hosts) -> None:
    campaign = Campaign(hosts, seed=1, logs=BUILD / "chaos" / "short")
    recipe = Recipe(epochs=10, shards=3, standby=True, checkpoint_every=1, keep=1)
    for _ in KINDS:  # one run is enough, unless the machine is fast
        if len(campaign.blows) < len(KINDS):
            campaign.run(recipe, goal=len(KINDS))
    assert {blow.kind for blow in campaign.blows} == {kind.name for kind in KINDS}
