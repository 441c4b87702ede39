import pytest

from jobs import gres, hostlist


@pytest.mark.parametrize(
    ("tres", "detail", "gpus"),
    [
        ("cpu=1,gres/gpu:a100=2,gres/gpu=2", "", {"a100": 2}),
        ("gres/gpu=3,gres/gpu:a100=2", "", {"a100": 2, "": 1}),
        ("gres/gpu:a100=2,gres/gpu:1g.10gb=1", "", {"a100": 2, "1g.10gb": 1}),
        ("gres/gpu=2,gres/gpu:a100=2,gres/gpu:tesla=2", "", {"": 2}),
        ("gres/gpu=1K", "", {"": 1024}),
        ("gres/gpu=1.50K", "", {"": 1536}),
        ("gres/gpumem=80G,gres/gpuutil=100,gres/gpu=0", "", {}),
        ("gres/shard=2", "", {"shard": 2}),
        ("gres/gpu=1", "gpu:a100:4(IDX:0-3)", {"": 1}),
        ("cpu=1", "gpu:2080ti:2(IDX:0,2),gpu:2080ti:1(IDX:1)", {"2080ti": 3}),
        ("", "gpu(IDX:0-1,3),gpu:2(IDX:0-1),nic:1", {"": 5}),
        ("", "gpu:a100(IDX:0-1)", {"a100": 2}),
        ("", "gpu(CNT:2)", {"": 2}),
        ("", "shard:a100:2(0/4,2/4)", {"shard:a100": 2}),
        ("", "gpu:0(IDX:N/A)", {}),
    ],
)
def test_gpus_are_counted_once(tres, detail, gpus):
    assert gres.gpus(tres, detail) == gpus


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", []),
        ("a,b.example.org,a", ["a", "b"]),
        ("g[08-10,12],h1", ["g08", "g09", "g10", "g12", "h1"]),
        ("r[1-2]n[9-10]", ["r1n9", "r1n10", "r2n9", "r2n10"]),
        ("10.0.0.[1-2]", ["10.0.0.1", "10.0.0.2"]),
    ],
)
def test_host_lists_expand_to_short_names(text, hosts):
    assert sorted(hostlist.expand(text)) == sorted(hosts)


@pytest.mark.parametrize("text", ["g[1", "g[3-1]", "g[1-4]!g2", "@all", "a b", "g[1-999999]", "a[1-999]b[1-999]"])
def test_what_is_no_host_list_is_refused(text):
    with pytest.raises(ValueError, match="host"):
        hostlist.expand(text)
