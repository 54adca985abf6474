from tests import chaos


def test_nothing_is_lost_or_counted_twice_when_a_server_and_the_database_die(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKSEAL_KEY_FILE", str(tmp_path / "registry.key"))
    counts, checks = chaos.run(postgres, tmp_path, item_count=120)
    assert [name for name, ok in checks.items() if not ok] == []
    assert counts["receipts"] > 120
    assert counts["repeats"] > 10
    assert counts["looks"] > 1
