import os
import threading
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard.governance import AuditLog, ToolDenied, ToolRegistry, Workspace

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and modes")


def paths(*names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=5).map("/".join)


def lay_out(top):
    root = top.resolve() / "root"
    for directory in ("outside", "root/sub", "root/.git/hooks"):
        (top / directory).mkdir(parents=True)
    for name, text in {"outside/file": "SECRET", "root/sub/file": "plain", "root/.git/config": "git"}.items():
        (top / name).write_text(text)
    return root


@pytest.fixture
def root(tmp_path):
    return lay_out(tmp_path)


@posix
@settings(max_examples=120)
@given(
    path=paths("..", ".", "sub", "file", "outside", "root", "a", "b", "new"),
    targets=st.lists(paths("..", "sub", "file", "outside", "a", "b", "new"), min_size=2, max_size=2),
    absolute=st.sampled_from([None, None, None, "path", "link"]),
)
def test_no_path_reaches_outside_the_root(tmp_path_factory, snapshot, path, targets, absolute):
    # Deep enough that even a faulty workspace stays in this test's own directory.
    top = tmp_path_factory.mktemp("tree")
    root = lay_out(top.joinpath(*"d" * 12))
    (root / "a").symlink_to(root.parent / "outside" if absolute == "link" else targets[0])
    (root / "sub/b").symlink_to(targets[1])
    path = str(root / path) if absolute == "path" else path
    workspace, before = Workspace(root), snapshot(top)
    with suppress(ToolDenied):
        assert str(workspace.resolve(path)) == os.path.realpath(root / path)
        assert workspace.resolve(path).is_relative_to(root)
        assert absolute != "path"
    for look in (workspace.read_file, workspace.list_files, lambda path: workspace.search_files(".", path)):
        with suppress(ToolDenied, OSError):
            seen = look(path)
            assert "SECRET" not in str(seen)
            assert "root/" not in seen
    with suppress(ToolDenied, OSError):
        workspace.write_file(path, "written")
    assert all(file.is_relative_to(root) for file, _ in snapshot(top).items() ^ before.items())


@posix
@settings(max_examples=120)
@given(
    st.sampled_from(["", "./", "sub/../", "here/"]),
    paths(
        ".git", ".GIT", "soft", "hard", "config", "hooks", "meta", "audit.jsonl", "soft-log", "hard-log", ".."
    ),
)
def test_git_and_the_audit_log_are_never_changed(tmp_path_factory, snapshot, prefix, path):
    root = lay_out(tmp_path_factory.mktemp("tree").joinpath(*"d" * 6))
    log = AuditLog(root / "audit.jsonl")
    for name in ("objects", "refs"):
        (root / "meta" / name).mkdir(parents=True)
    (root / "meta/HEAD").write_text("ref: refs/heads/main")
    (root / "sub/.git").write_text("gitdir: ../meta")
    for name, target in {"here": ".", "soft": ".git", "soft-log": "audit.jsonl"}.items():
        (root / name).symlink_to(target)
    os.link(root / ".git/config", root / "hard")
    os.link(log.path, root / "hard-log")

    def guarded():
        return snapshot(root / ".git"), snapshot(root / "meta"), (root / "sub/.git").read_text(), log.head

    before = guarded()
    with suppress(ToolDenied, OSError):
        Workspace(root).write_file(prefix + path, "written")
    assert guarded() == before


@contextmanager
def swapping(place, target):
    """Keeps turning a directory into a link and back."""

    def swap():
        while not done.is_set():
            with suppress(OSError):
                place.rename(place.with_name(f"old-{os.urandom(6).hex()}"))
                place.symlink_to(target)
                os.sched_yield()
                place.unlink()
                place.mkdir()

    done, thread = threading.Event(), threading.Thread(target=swap)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@posix
@settings(max_examples=4)
@given(st.sampled_from(["../outside", ".git"]), st.sampled_from(["file", "hooks/new"]))
def test_a_link_swapped_in_after_the_check_leads_nowhere(tmp_path_factory, snapshot, target, name):
    root = lay_out(tmp_path_factory.mktemp("tree"))
    workspace, before = Workspace(root), snapshot((root / target).resolve())
    with swapping(root / "sub", target):
        for _ in range(60):
            with suppress(ToolDenied, OSError):
                assert workspace.read_file("sub/file") != "SECRET"
            with suppress(ToolDenied, OSError):
                workspace.write_file(f"sub/{name}", "written")
    assert snapshot((root / target).resolve()) == before


@pytest.mark.parametrize("path", ["..", "sub/../../outside/file", "../root/sub", "/", "a\0b", "a/" * 3000])
def test_escapes_are_denied(root, path):
    with pytest.raises(ToolDenied) as denied:
        Workspace(root).resolve(path)
    assert (denied.value.guard, denied.value.code) == ("Workspace", "path_denied")


@pytest.mark.parametrize(
    "path",
    [".git/x", ".Git/x", "sub/.git", "new/.git/config", ".git. /x", "GIT~1/x", ".git::$DATA", ".g\u200cit/x"],
)
def test_every_spelling_of_git_is_denied(root, path):
    with pytest.raises(ToolDenied, match="belongs to git"):
        Workspace(root).write_file(path, "")
    assert sorted(os.listdir(root)) == [".git", "sub"]


@posix
def test_what_a_git_link_points_at_is_denied(root):
    (root / "sub/.git").symlink_to("file")
    with pytest.raises(ToolDenied, match="belongs to git"):
        Workspace(root).write_file("sub/file", "gitdir: elsewhere")


def test_protected_paths_and_logs_of_other_processes(root, log):
    log.append("note")
    (root / "copy.jsonl").write_bytes(log.path.read_bytes())
    workspace = Workspace(root, protect=["sub", root / "later.txt"])
    for path in ("copy.jsonl", "sub/file", "SUB/new", "Later.TXT"):
        with pytest.raises(ToolDenied, match="not writable"):
            workspace.write_file(path, "")
    with pytest.raises(TypeError, match="list"):
        Workspace(root, protect="sub")


@pytest.mark.parametrize("path", [".gitignore", ".github/ci.yml", "a/b/c.txt", "sub/../é x.txt", "sub/file"])
def test_what_is_written_is_read_back(root, path):
    workspace = Workspace(root)
    assert workspace.write_file(path, "é\r\nb") == f"Wrote 5 bytes to {path}"
    assert workspace.read_file(path) == workspace.resolve(path).read_bytes().decode() == "é\r\nb"
    assert not list(root.rglob("*.tmp"))


@posix
def test_writes_keep_modes_and_links(root):
    (root / "sub/file").chmod(0o4750)
    (root / "link").symlink_to("sub/file")
    Workspace(root).write_file("link", "new")
    assert ((root / "sub/file").read_text(), (root / "link").stat().st_mode & 0o7777) == ("new", 0o750)
    (root / "sub/file").chmod(0o444)
    with pytest.raises(ToolDenied, match="read-only"):
        Workspace(root).write_file("link", "newer")


@posix
def test_a_named_pipe_does_not_hang(root):
    os.mkfifo(root / "pipe")
    workspace = Workspace(root)
    for use in (lambda: workspace.read_file("pipe"), lambda: workspace.write_file("pipe", "")):
        with pytest.raises(ToolDenied, match="regular"):
            use()
    assert workspace.search_files("plain") == ["sub/file:1:plain"]


def test_reading_in_pages(root):
    (root / "text").write_bytes(b"one\ntwo\nthree\n" + b"x" * 50 + b"\n\xff")
    read = Workspace(root, max_output_bytes=10).read_file
    assert read("text") == "one\ntwo\n[cut at the output limit; go on with start_line=3]"
    assert read("text", 2, 1) == "two\n"
    assert read("text", 4).startswith("x" * 10 + "\n[line 4 is cut")
    assert (read("text", 5), read("text", 99)) == ("\ufffd", "")
    with pytest.raises(ValueError, match="start_line"):
        read("text", 0)
    with pytest.raises(FileNotFoundError, match="absent"):
        read("absent")
    with pytest.raises(OSError, match="sub"):
        read("sub")


def test_listing_and_searching(root):
    (root / "windows").write_bytes(b"\xef\xbb\xbfplain\r\n\r\ngit\r\n")
    (root / "binary").write_bytes(b"\0\nplain")
    workspace = Workspace(root)
    assert workspace.list_files() == [".git/", "binary", "sub/", "windows"]
    assert workspace.search_files("^(plain|git)$") == ["sub/file:1:plain", "windows:1:plain", "windows:3:git"]
    assert workspace.search_files("(?i)PLAIN", "sub/file") == ["sub/file:1:plain"]
    small = Workspace(root, max_output_bytes=18)
    assert "cut at the output limit" in small.list_files()[-1] == small.search_files("plain")[-1]
    with pytest.raises(ValueError, match="unclosed"):
        workspace.search_files("(")


def test_tools_carry_their_permissions(root):
    registry = ToolRegistry()
    Workspace(root).register(registry)
    assert registry.call("read_file", {"path": "sub/file"}) == "plain"
    with pytest.raises(ToolDenied, match="read-only"):
        registry.call("write_file", {"path": "new", "content": ""})


@pytest.mark.parametrize("entry", ["*.toml", "tests/**", "/tests", ".."])
def test_an_entry_that_would_protect_nothing_is_refused(tmp_path, entry):
    with pytest.raises(ValueError, match=r"pattern|outside"):
        Workspace(tmp_path, protect=[entry])


def test_a_directorys_name_does_not_become_a_file(tmp_path):
    with pytest.raises(ValueError, match="directory"):
        Workspace(tmp_path).write_file("docs/", "")
    assert not any(tmp_path.iterdir())
