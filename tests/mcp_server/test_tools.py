"""Each tool, and what it says when it cannot do its work."""

import base64
import io
import re
from functools import partial
from urllib.parse import urlsplit

import pytest
from mcp.shared.exceptions import MCPError
from PIL import Image

from support.checks import KIB, MIB
from support.http import Http
from support.mcp_client import connect

SHOWN_BYTES = 24 * KIB


def png():
    encoded = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(encoded, "PNG")
    return encoded.getvalue()


def write_png(path, padding=0):
    """A command. Bytes after an image's end leave it valid."""
    return f"(echo {base64.b64encode(png()).decode()} | base64 -d; head -c {padding} /dev/zero) >{path}"


def test_the_tools_are_described_honestly_and_take_no_size(model):
    tools = {tool.name: tool for tool in model.portal.call(model.client.list_tools).tools}

    def marked(hint):
        return {name for name, tool in tools.items() if getattr(tool.annotations, hint)}

    anything = {"run_command", "run_code", "click", "type_text", "scroll", "open_url"}
    assert marked("read_only_hint") == {"read_file", "list_files", "budget"}
    assert marked("destructive_hint") == anything | {"write_file", "edit_file", "delete_sandbox"}
    assert marked("open_world_hint") == anything | {"preview"}
    for tool in tools.values():
        assert tool.title
        assert tool.description
        for name, argument in tool.input_schema["properties"].items():
            assert not re.search("cpu|memory|disk|image|boundary|size", name)
            assert argument["description"]
            assert argument["type"] in ("string", "integer", "boolean")
    assert tools["run_code"].input_schema["properties"]["language"]["enum"] == ["python", "javascript", "bash"]
    assert tools["edit_file"].input_schema["required"] == ["path", "old_text", "new_text"]
    assert "only a person can raise" in model.client.instructions


def test_bad_arguments_are_tool_errors_that_name_the_argument(model):
    for tool, arguments, named in [
        ("run_command", {}, "missing field `command`"),
        ("run_command", {"command": "true", "vcpu": 16}, "unknown field `vcpu`"),
        ("run_command", {"command": ["true"]}, "command: invalid type"),
        ("run_command", {"command": "true", "timeout_seconds": 3601}, "timeout_seconds must be from 1 to 3600"),
        ("run_command", {"command": "true", "sandbox": "other"}, "Set `sandbox` to one of: main."),
        ("run_command", {"command": "true", "cwd": "absent"}, "Check `cwd` with list_files"),
        ("run_code", {"code": "1", "language": "cobol"}, "expected one of `python`"),
        ("fork", {"count": 11}, "count must be from 1 to 10"),
        ("preview", {"port": 0}, "port: invalid value"),
        ("type_text", {}, "give text, keys or both"),
        ("scroll", {"x": 1, "y": 1}, "give down, right or both"),
    ]:
        assert named in model.refusal(tool, **arguments)
    assert len(model.refusal("budget", **{"x" * 100_000: 1})) < 3 * KIB
    assert model.run("pwd", cwd=None, timeout_seconds=3600, sandbox="") == "/workspace"
    with pytest.raises(MCPError, match="no such tool"):
        model.call("resize")


def test_a_command_that_fails_is_a_result(model):
    model.run("mkdir sub")
    assert model.call("run_command", command="pwd >&2; exit 3", cwd="sub").texts == [
        "/workspace/sub\n",
        "[Exit code 3.]",
    ]
    assert model.call("run_command", command="kill -9 $$").texts == ["[The command was killed by signal 9.]"]
    assert model.run(r"printf 'a\377b'") == "a\ufffdb"
    assert "Raise timeout_seconds" in model.call("run_command", command="sleep 100", timeout_seconds=1).text


def test_long_output_says_where_it_was_cut_and_the_rest_can_be_read(model):
    assert model.run(f"head -c {SHOWN_BYTES} /dev/zero | tr '\\0' x") == "x" * SHOWN_BYTES

    whole, shown = "".join(f"{number}\n" for number in range(1, 20_001)), model.call("run_command", command="seq 20000")
    cut = r"(.*\n)\[Output cut here, at line (\d+): (\d+) of (\d+) bytes are left out. All of .* in (\S+): .*?\]\n(.*)"
    head, line, left_out, total, path, tail = re.fullmatch(cut, shown.texts[0], re.S).groups()
    assert whole.startswith(head)
    assert whole.endswith(f"\n{tail}")
    assert SHOWN_BYTES - 20 < len(head) + len(tail) <= SHOWN_BYTES
    assert len(head) + int(left_out) + len(tail) == int(total) == len(whole)

    read, offset = head, [line]
    while offset:
        page, *notes = model.call("read_file", path=path, offset=int(offset[0])).texts
        assert len(page) <= SHOWN_BYTES
        read, offset = read + page, re.findall(r"offset=(\d+)", "".join(notes))
    assert read == whole

    flood = model.run(f"yes | head -c {2 * MIB}; echo last")
    assert len(flood) < SHOWN_BYTES + KIB
    assert flood.endswith("y\nlast")
    assert "Its first 1 MiB is in /tmp/" in flood


def test_a_slow_call_reports_progress(model):
    reports = []

    async def report(seconds, total, text):
        reports.append(text)
        await model.client.call_tool("write_file", {"path": "seen", "content": ""})

    waiting = {"command": "until [ -e seen ]; do sleep 0.1; done"}
    done = model.portal.call(partial(model.client.call_tool, "run_command", waiting, progress_callback=report))
    assert done.content[0].text == "[Exit code 0.]"
    assert reports[0].startswith("Running for ")


def test_artifacts_come_with_links_and_images_are_shown(model, server):
    command = f"mkdir output; echo a,b >output/table.csv; echo '<p>' >output/fake.png; {write_png('output/plot.png')}"
    reply = model.call("run_command", command=f"{command}; {write_png('output/huge.png', MIB)}")
    assert reply.images == [("image/png", png())]
    assert f"/workspace/output/plot.png (image/png, {len(png())} bytes, shown above)" in reply.text
    assert f"/workspace/output/huge.png (image/png, {len(png()) + MIB} bytes)" in reply.text
    assert "/workspace/output/fake.png (image/png, 4 bytes)" in reply.text
    link = re.search(r"table\.csv \(text/csv.*?(http\S+)", reply.text)[1]
    assert link.startswith(f"{server.url}/")
    assert Http(server.url).get(urlsplit(link).path).body == b"a,b\n"
    assert "Output file" not in model.call("run_command", command="cat output/table.csv").text


def test_cells_keep_state_until_a_restart(model):
    assert "gave no output" in model.call("run_code", code="x = 6").text
    assert model.call("run_code", code="print('out', end='')\nx * 7").texts == ["out\n42", "[The cell ran.]"]
    failed = model.call("run_code", code="x += 1\n1 / 0").text
    assert "Traceback" in failed
    assert "ZeroDivisionError" in failed
    assert "timed out" in model.call("run_code", code="import time\ntime.sleep(100)", timeout_seconds=1).text
    assert model.call("run_code", code="x").texts[0] == "7"
    assert "Output cut here" in model.call("run_code", code="print('line\\n' * 10000)").text
    assert "NameError" in model.call("run_code", code="x", restart=True).text

    model.call("run_code", language="bash", code="y=5", restart=True)
    assert model.call("run_code", language="bash", code="echo $y").texts[0] == "5\n"
    assert model.call("run_code", language="javascript", code="[1, 2].length").texts[0] == "2"


def test_a_cells_images_are_shown_as_far_as_they_fit(model):
    model.run(f"{write_png('small.png')}; {write_png('half.png', 400 * KIB)}")
    assert model.call("run_code", code="display('/workspace/small.png')").images == [("image/png", png())]
    two = model.call("run_code", code="display('/workspace/half.png'); display('/workspace/half.png')")
    assert [len(image) for _, image in two.images] == [len(png()) + 400 * KIB]
    assert "1 of the cell's images did not fit" in two.text


def test_reading(model):
    model.call("write_file", path="a/b/é.txt", content="one\ntwo\nthree")
    assert model.call("read_file", path="/workspace/a/b/é.txt").texts == ["one\ntwo\nthree"]
    second = model.call("read_file", path="a/b/é.txt", offset=2, limit=1)
    assert second.texts == ["two\n", "[Cut after line 2 of a file of 13 bytes. Read on with offset=3.]"]
    assert "ends before line 9" in model.call("read_file", path="a/b/é.txt", offset=9).text

    model.run(rf"touch empty; printf 'caf\351' >latin; printf 'a\0' >binary; {write_png('image')}")
    model.run(f"{write_png('huge.png', MIB)}; head -c {MIB} /dev/zero | tr '\\0' x >long; mkfifo pipe")
    assert model.call("read_file", path="empty").text == "[The file is empty.]"
    assert "not UTF-8" in model.call("read_file", path="latin").text
    assert model.call("read_file", path="image").images == [("image/png", png())]
    start, note = model.call("read_file", path="long").texts
    assert start == "x" * SHOWN_BYTES
    assert f"Line 1 is cut after {SHOWN_BYTES} bytes" in note
    for path, advice in [
        ("absent", "list_files"),
        ("a", "list_files"),
        ("binary", "od -c"),
        ("huge.png", "Make a copy"),
        ("pipe", "not_a_regular_file"),
        ("/etc/shadow", "sudo"),
    ]:
        assert advice in model.refusal("read_file", path=path)


def test_writing_and_editing(model):
    model.run(r"printf 'a\r\nb\r\na\r\n' >script; chmod 755 script; printf '\377' >bytes")
    assert "occurs 2 times" in model.refusal("edit_file", path="script", old_text="a", new_text="c")
    assert "copy the text exactly" in model.refusal("edit_file", path="script", old_text="z", new_text="c")
    assert "write_file" in model.refusal("edit_file", path="script", old_text="", new_text="c")
    assert "not UTF-8" in model.refusal("edit_file", path="bytes", old_text="a", new_text="c")
    growth = {"old_text": "a", "new_text": "x" * (MIB // 2), "replace_all": True}
    assert "would be larger than 1 MiB" in model.refusal("edit_file", path="script", **growth)
    assert "on line 2" in model.call("edit_file", path="script", old_text="b\na", new_text="$1\nb\na").text
    assert "2 replacements" in model.call("edit_file", path="script", old_text="a", new_text="c", replace_all=True).text
    assert model.call("read_file", path="script").text == "c\r\n$1\r\nb\r\nc\r\n"
    assert model.run("stat -c %a script") == "755"

    assert "several files" in model.refusal("write_file", path="big", content="x" * (MIB + 1))
    assert "sudo" in model.refusal("write_file", path="/etc/new", content="")
    model.call("write_file", path="big", content="x" * MIB)
    assert model.run("echo >>big; wc -c <big") == str(MIB + 1)
    assert "is larger than 1 MiB" in model.refusal("edit_file", path="big", old_text="\n", new_text="")


def test_edits_sent_at_once_all_land(model):
    model.call("write_file", path="list", content="".join(f"<{number}>" for number in range(12)))
    edits = [model.start("edit_file", path="list", old_text=f"<{number}>", new_text="+") for number in range(12)]
    assert [edit.result().is_error for edit in edits] == [False] * 12
    assert model.call("read_file", path="list").text == "+" * 12


def test_listing(model):
    model.run(r"mkdir -p p/src p/.git; echo >p/src/a.py; touch p/$'two\nlines'; ln -s src p/link")
    assert model.call("list_files", path="p/").text == 'link -> src\nsrc/\n"two\\nlines"\t0\n'
    assert model.call("list_files", path="p", hidden=True).text.startswith(".git/\n")
    assert "src/a.py\t1\n" in model.call("list_files", path="p", depth=2).text
    assert model.call("list_files", glob="**/*.py").text == "p/src/a.py\t1\n"
    assert "nothing to list" in model.call("list_files", path="p/.git").text
    assert "list_files" in model.refusal("list_files", path="absent")

    model.run("mkdir many long; (cd many; seq 1001 | xargs touch); cd long; seq -f %0200g 200 | xargs touch")
    assert "Cut after 1000 entries" in model.call("list_files", path="many").text
    listing, note = model.call("list_files", path="long").texts
    assert len(listing) <= SHOWN_BYTES
    assert f"Cut after {len(listing.splitlines())} entries" in note


def test_the_desktop_tools_say_how_to_get_a_desktop(model):
    for tool, arguments in [("screenshot", {}), ("click", {"x": 1, "y": 1})]:
        assert "stint mcp --image desktop" in model.refusal(tool, **arguments)


def test_a_policy_binds_the_tools(server, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text("max_sandboxes = 2\nmax_vcpu = 1\nmax_idle_seconds = 200\nmax_timeout_seconds = 1000")
    key = server.create_key(None, "--policy", str(policy))
    with connect(server, key, "stdio", "--vcpu", "2") as greedy:
        assert "only a person" in greedy.refusal("run_command", command="true")
    with connect(server, key, "http-session") as model:
        assert "with 1 vCPU" in model.call("run_command", command="true").text
        assert "Set timeout_seconds below that" in model.refusal("run_command", command="true", timeout_seconds=2000)
        assert "delete_sandbox" in model.refusal("fork", count=2)
        fork = model.call("fork").texts[0]
        assert re.search(f"Sandbox {fork}: running, has cost .*, and may run until", model.call("budget").text)

    with connect(server, server.create_key(None, "--read-only"), "http") as reader:
        assert "(forbidden)" in reader.refusal("run_command", command="true")
        assert "no daily limit" in reader.call("budget").text


def test_a_policy_on_labels_and_storage_gets_a_remedy_that_fits(server, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text("max_stored_mib = 6000\n[budget_per_label_usd]\ntask = 5")
    key = server.create_key(None, "--policy", str(policy))
    with connect(server, key, "http-session") as unlabelled:
        assert "`/mcp?label=NAME:VALUE`" in unlabelled.refusal("run_command", command="true")
    with connect(server, key, "http-session", query="?label=task:1") as model:
        model.run("true")
        assert "Free storage with delete_sandbox" in model.refusal("fork")
