import pytest

from guanaco_assets.arena.ratings.fit import memory_room

MB = 1_000_000


def test_a_field_too_large_for_the_process_is_refused_with_both_figures(site):
    rows = (f"m{number},m{number + 1},tie" for number in range(14_999))
    (file := site.folder / "votes.csv").write_text("\n".join(["model_a,model_b,winner", *rows]))
    process = site.start("rate", file, through=["bash", "-c", 'ulimit -v 1953125 && exec "$@"', "bash"])
    [said] = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert "15,000 linked models needs 1,902 MB of memory, and the process's limit of 2.0 GB" in said


@pytest.mark.parametrize(
    ("membership", "mount", "names", "unlimited"),
    [
        ("0::/pods/one", "", ("memory.max", "memory.current", "inactive_file"), "max"),
        (
            "4:memory:/pods/one",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            2**63,
        ),
    ],
)
def test_a_parent_cgroups_limit_binds_and_its_file_cache_counts_as_free(tmp_path, membership, mount, names, unlimited):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{membership}\n")
    for group, limit in [("pods", 100 * MB), ("pods/one", unlimited)]:
        (folder := tmp_path / "sys/fs/cgroup" / mount / group).mkdir(parents=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text(f"{90 * MB}\n")
        (folder / "memory.stat").write_text(f"anon {70 * MB}\n{names[2]} {20 * MB}\n")
    assert memory_room(tmp_path) == (30 * MB, "the container's or cgroup's limit of 0.1 GB")
