from contextlib import closing, suppress
from pathlib import Path

import pytest

from dense_overlay import keys
from dense_overlay.database import RESERVE_BYTES, Folder, open_database, transaction, wipe
from dense_overlay.errors import SetupError


def test_a_key_file_is_private_and_rotates_with_an_overlap(tmp_path):
    path = tmp_path / "new" / "key"
    first = keys.load_or_create(path)
    assert keys.load_or_create(path) == first
    during = keys.rotate(path)
    assert (during.salt, during.link[1:], during.token[1:]) == (first.salt, first.link, first.token)
    with pytest.raises(SetupError, match="under way"):
        keys.rotate(path)
    assert keys.finish_rotation(path) == keys.load(path) == keys.Keys(first.salt, during.link[:1], during.token[:1])
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert repr(first) == "Keys()"


@pytest.mark.parametrize(
    "content", [b"", b"\xff", b"[]", b"[" * 9999, b'{"format": 2}', b'{"format": 1, "salt": "00"}']
)
def test_a_damaged_key_file_is_refused_at_start_and_ignored_later(tmp_path, monkeypatch, content):
    monkeypatch.setattr(keys.KeyFile, "RECHECK_S", 0)
    good = keys.load_or_create(tmp_path / "key")
    followed = keys.KeyFile(tmp_path / "key")
    followed.path.write_bytes(content)
    with pytest.raises(SetupError, match="key file"):
        keys.load_or_create(followed.path)
    assert followed.keys == good


def test_a_database_is_durable_atomic_and_versioned(tmp_path):
    database = open_database(Folder(tmp_path), "own", version=1, schema="CREATE TABLE t (x)")
    with pytest.raises(ZeroDivisionError), transaction(database):
        database.execute("INSERT INTO t VALUES (1)")
        raise ZeroDivisionError
    queries = ("SELECT count(*) FROM t", "PRAGMA journal_mode", "PRAGMA synchronous")
    assert [database.execute(query).fetchone()[0] for query in queries] == [0, "wal", 2]
    database.close()
    with pytest.raises(SetupError, match="has format 1"):
        open_database(Folder(tmp_path), "own", version=2, schema="")
    (tmp_path / "other.sqlite").write_text("not a database" * 100)
    with pytest.raises(SetupError, match=r"other database in .* is damaged"):
        open_database(Folder(tmp_path), "other", version=1, schema="")


def test_a_wipe_leaves_nothing_deleted_in_the_files_and_waits_for_a_reader_and_for_room(tmp_path, monkeypatch):
    def on_disk():
        return any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())

    disk = Folder(tmp_path)
    with closing(disk.connect("rows")) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute("CREATE TABLE rows (value BLOB)")
        database.executemany("INSERT INTO rows VALUES (?)", [(b"secret" * 2000,), (b"secret",), (b"kept",)])
        with closing(disk.snapshot("rows")):
            database.execute("DELETE FROM rows WHERE length(value) > 4")
            assert not wipe(database, disk) and on_disk()
        with monkeypatch.context() as patch:
            patch.setattr(Folder, "free_bytes", lambda self: RESERVE_BYTES + 4096)
            assert not wipe(database, disk) and on_disk()
        assert wipe(database, disk) and not on_disk()
        assert database.execute("SELECT value FROM rows").fetchall() == [(b"kept",)]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="it finds an unnamed file in /proc")
def test_a_wipes_copy_stays_in_the_data_folder(tmp_path):
    def unnamed_files():
        for link in list(Path("/proc/self/fd").iterdir()):
            with suppress(FileNotFoundError):
                if (target := link.readlink()).name.endswith(" (deleted)"):
                    yield target

    disk, copies, earlier = Folder(tmp_path / "Ann's data"), set(), set(unnamed_files())

    def note_copies():
        copies.update(file.parent for file in unnamed_files() if file not in earlier)

    with closing(disk.connect("rows")) as database:
        database.execute("CREATE TABLE rows AS SELECT zeroblob(4000000)")
        disk.take_temporary_files()
        database.set_progress_handler(note_copies, 20)
        wiped = wipe(database, disk)
        database.execute("PRAGMA temp_store_directory = ''")
    assert wiped and copies == {disk.path}
