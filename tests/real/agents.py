"""Claude Code (through its SDK), Codex and Gemini CLI, each with one hook at the end of a turn.

`ask` runs one turn in a process of its own and returns its answer. A later `ask` resumes the
same session. `hook` is a shell command, or the whole `hooks` table of the program's settings.
"""

import asyncio
import json
import subprocess
from contextlib import contextmanager

from tests.hosts.model import Call
from tests.real.programs import KEY, environment, npm_program

TURN_SECONDS = 180


class Agent:
    event = "Stop"
    needs_node = True

    def __init__(self, folder, model_url, hook=None):
        self.home, self.workspace = folder / "home", folder / "workspace"
        self.workspace.mkdir(parents=True)
        self.home.mkdir()
        self.env = environment(self.home, node=self.needs_node)
        self.session_id = None
        if isinstance(hook, str):
            hook = {self.event: [{"hooks": [{"type": "command", "command": hook}]}]}
        self.configure(model_url.removesuffix("/v1"), hook or {})

    def _write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def running(self, line):
        """The model's step that runs a shell command."""
        name, argument = self.shell
        return Call(name, {argument: line})

    def add_skill(self, name, text):
        heading = f"---\nname: {name}\ndescription: A skill.\n---\n"
        self._write(f".{self.name}/skills/{name}/SKILL.md", heading + text)

    def _run(self, *command):
        """Keep the JSON lines that it printed as `output`, and its warnings as `stderr`."""
        options = {"cwd": self.workspace, "env": self.env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, timeout=TURN_SECONDS, **options)
        self.stderr = done.stderr.decode()
        assert done.returncode == 0, done.stdout.decode() + self.stderr
        self.output = [json.loads(line) for line in done.stdout.splitlines()]


class Claude(Agent):
    """Its SDK passes on `os.environ` too."""

    name, shell = "claude", ("Bash", "command")
    needs_node = False
    other_folders = ()

    def configure(self, origin, hooks):
        settings = self._write(".claude/settings.json", {"hooks": hooks})
        self.env |= {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": origin,
            "CLAUDE_CONFIG_DIR": str(settings.parent),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def reading(self, name):
        """The model's step that reads a file of the workspace."""
        return Call("Read", {"file_path": str(self.workspace / name)})

    def add_command(self, name, text):
        self._write(f".claude/commands/{name}.md", text.format("$ARGUMENTS"))

    def ask(self, prompt, callback=None, *, fork=False, turns=1, choice=None):
        """`callback` is the SDK's own kind of Stop hook. `choice` answers any question."""
        import claude_agent_sdk as sdk

        async def allow(name, arguments, context):
            answers = {each["question"]: choice for each in arguments.get("questions", ())}
            chosen = {"answers": answers} if answers else {}
            return sdk.PermissionResultAllow(updated_input=arguments | chosen)

        options = sdk.ClaudeAgentOptions(
            cwd=self.workspace,
            add_dirs=list(self.other_folders),
            env=self.env,
            resume=self.session_id,
            fork_session=fork,
            can_use_tool=allow,
            setting_sources=["user"],
            hooks=callback and {"Stop": [sdk.HookMatcher(hooks=[callback])]},
        )

        async def turn():
            async with asyncio.timeout(TURN_SECONDS), sdk.ClaudeSDKClient(options) as client:
                await client.query(prompt)
                return [each for _ in range(turns) async for each in client.receive_response()]

        self.output = asyncio.run(turn())
        self.session_id = self.output[-1].session_id
        return self.output[-1].result


CODEX_CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
sandbox_mode = "workspace-write"
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", metrics_exporter = "none", trace_exporter = "none" }}

[features]
api_key_model_discovery = false
apps = false
daemon_auto_start = false
daemon_updates = false
default_mode_request_user_input = true
in_app_updates = false
model_catalog_lookup = false
plugins = false
remote_plugin = false
unbounded_connection_retries = false

[model_providers.scripted]
name = "scripted"
base_url = "{origin}/v1"
env_key = "SCRIPTED_API_KEY"
wire_api = "responses"
"""


class Codex(Agent):
    name, shell = "codex", ("exec_command", "cmd")

    def configure(self, origin, hooks):
        self.env["SCRIPTED_API_KEY"] = KEY
        self._write(".codex/hooks.json", {"hooks": hooks})
        config = self._write(".codex/config.toml", CODEX_CONFIG.format(origin=origin))
        # What a user's approval under /hooks stores. A hook without it is skipped.
        trusted = "".join(
            f'[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
            for hook in self._listed_hooks()
        )
        config.write_text(config.read_text() + trusted)

    def reading(self, name):
        return Call("exec_command", {"cmd": f"cat {name}"})

    def ask(self, prompt, *, fork=False):
        resume = ["fork" if fork else "resume", self.session_id] if self.session_id else []
        self._run(npm_program("codex"), "exec", "--json", "--skip-git-repo-check", *resume, prompt)
        self.session_id = self.output[0]["thread_id"]
        items = [event["item"] for event in self.output if event["type"] == "item.completed"]
        return [item["text"] for item in items if item["type"] == "agent_message"][-1]

    def converse(self, method, turns=1, choice=None, **parameters):
        """Call the server behind its interactive clients, which can set goals and ask the user."""
        with self._app_server() as server:
            if self.session_id:
                server.call("thread/resume", threadId=self.session_id)
            else:
                self.session_id = server.call("thread/start")["thread"]["id"]
            server.call(method, threadId=self.session_id, **parameters)
            while turns:
                message = server.receive()
                turns -= message.get("method") == "turn/completed"
                if message.get("method") == "item/tool/requestUserInput":
                    answers = {
                        q["id"]: {"answers": [choice]} for q in message["params"]["questions"]
                    }
                    server.send(id=message["id"], result={"answers": answers})

    def _listed_hooks(self):
        with self._app_server() as server:
            return server.call("hooks/list", cwds=[str(self.workspace)])["data"][0]["hooks"]

    @contextmanager
    def _app_server(self):
        command = [npm_program("codex"), "app-server"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.workspace, env=self.env, **pipes) as process:
            server = JsonRpc(process)
            server.call("initialize", clientInfo={"name": "tests", "version": "0"})
            server.send(method="initialized")
            yield server
            process.communicate()


class JsonRpc:
    def __init__(self, process):
        self._process = process

    def send(self, **message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def receive(self):
        return json.loads(self._process.stdout.readline())

    def call(self, method, **parameters):
        self.send(id=method, method=method, params=parameters)
        while (reply := self.receive()).get("id") != method:
            pass
        assert "result" in reply, reply
        return reply["result"]


class Gemini(Agent):
    name, shell = "gemini", ("run_shell_command", "command")
    event = "AfterAgent"

    def configure(self, origin, hooks):
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            # Without a name, it first asks a model which model to use.
            "model": {"name": "scripted"},
            "hooks": hooks,
        }
        self._write(".gemini/settings.json", settings)
        self._write(".gemini/trustedFolders.json", {str(self.workspace): "TRUST_FOLDER"})
        self.env |= {
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GOOGLE_GEMINI_BASE_URL": origin,
        }

    def reading(self, name):
        return Call("read_file", {"file_path": name})

    def add_command(self, name, text):
        self._write(
            f".gemini/commands/{name}.toml", "prompt = " + json.dumps(text.format("{{args}}"))
        )

    def ask(self, prompt):
        """Its output does not part one draft from the next, so this is all the turn's text."""
        resume = ["--resume", self.session_id] if self.session_id else []
        options = [
            "--output-format=stream-json",
            "--allowed-tools=run_shell_command,activate_skill",
        ]
        self._run(npm_program("gemini"), *options, *resume, "-p", prompt)
        self.session_id = self.output[0]["session_id"]
        return "".join(e["content"] for e in self.output if e.get("role") == "assistant")
