"""Which health counters doctor misses."""

from tests.doctor.conftest import on, without


def test_it_names_the_missing_counters_and_their_nodes(site):
    check = site(on("7") + without(on("8", "g2"), "SM_CLOCK", "REPLAY_COUNTER"))["Health counters"]
    assert check["state"] == "note"
    assert check["saw"] == (
        "Cannot check throttling on 1 node (g2): no DCGM_FI_DEV_SM_CLOCK."
        " Cannot check PCIe replays on 1 node (g2): no DCGM_FI_DEV_PCIE_REPLAY_COUNTER."
    )
