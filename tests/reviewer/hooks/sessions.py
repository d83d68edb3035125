"""Stand-ins for the three agents, which write a transcript and the hook's input as those do."""

import json
from uuid import uuid4


class Session:
    def __init__(self, folder):
        self.id = str(uuid4())
        self.path = folder / f"{self.id}.jsonl"
        self.cwd = folder
        self.lags = False
        self._unwritten = []

    def write(self, *rows):
        self._unwritten += [json.dumps(row) + "\n" for row in rows]
        if not self.lags:
            self.flush()

    def flush(self):
        with self.path.open("a") as file:
            file.writelines(self._unwritten)
        self._unwritten = []

    def ask(self, prompt):
        self.turn_id, self.prompt, self.is_blocked, self.said = str(uuid4()), prompt, False, []
        self.write_prompt(prompt)

    def say(self, reply):
        """Returns the input of the hook that follows."""
        self.write_reply(reply)
        common = {"session_id": self.id, "transcript_path": str(self.path), "cwd": str(self.cwd)}
        return common | {"stop_hook_active": self.is_blocked} | self.fields(reply)

    def run_shell(self, line):
        name, argument = self.shell
        self.use_tool("", name, {argument: line})

    def block(self, reason):
        self.is_blocked = True
        self.write_block(reason)


class Claude(Session):
    leaf = None
    shell, reader = ("Bash", "command"), "Read"

    def row(self, kind, content, message=None, **fields):
        parent, self.leaf = self.leaf, str(uuid4())
        row = {"parentUuid": parent, "uuid": self.leaf, "isSidechain": False, "type": kind}
        row |= {"cwd": str(self.cwd)} | ({"promptId": self.turn_id} if kind == "user" else {})
        message = {"role": kind, "content": content, **(message or {})}
        self.write(row | {"message": message} | fields)

    def respond(self, block, ending):
        usage = {"input_tokens": 30, "output_tokens": 7}
        about = {"id": str(uuid4()), "model": "m", "usage": usage, "stop_reason": ending}
        self.row("assistant", [{"type": "thinking", "thinking": "Let me see."}], about)
        self.row("assistant", [block], about)

    def write_prompt(self, prompt):
        self.write({"type": "queue-operation", "content": prompt})
        self.row("user", prompt)
        self.row("user", "Injected by the agent.", isMeta=True)

    def write_reply(self, reply, ending="end_turn"):
        self.respond({"type": "text", "text": reply}, ending)

    def write_block(self, reason):
        self.row("user", f"Stop hook feedback:\n{reason}", isMeta=True)

    def use_tool(self, output, name="act", arguments=None, is_error=False, **fields):
        call = {"type": "tool_use", "id": str(uuid4()), "name": name, "input": arguments or {}}
        self.respond(call, "tool_use")
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        self.row("user", [result | {"is_error": is_error}], **fields)

    def change_folder(self, folder):
        self.use_tool("", "Bash", {"command": f"cd {folder}; make"}, cwd=str(folder))
        self.cwd = folder

    def fields(self, reply):
        said = {"last_assistant_message": reply} if reply else {}
        return {"hook_event_name": "Stop", "prompt_id": self.turn_id, **said}


class Codex(Session):
    shell, reader = ("exec_command", "cmd"), "view_image"

    def item(self, **payload):
        self.write({"type": "response_item", "payload": payload})

    def hear(self, text, kind):
        about = {"content_item_kinds": [kind]}
        content = [{"type": "input_text", "text": text}]
        fields = {"content": content, "internal_chat_message_metadata_passthrough": about}
        self.item(type="message", role="user", **fields)

    def write_prompt(self, prompt):
        self.hear("Injected by the agent.", "agents_md.instructions")
        self.write({"type": "turn_context", "payload": {"turn_id": self.turn_id}})
        self.hear(prompt, "user.text")

    def write_reply(self, reply):
        self.item(type="reasoning", summary=[])
        content = [{"type": "output_text", "text": reply}]
        self.item(type="message", role="assistant", id=str(uuid4()), content=content)
        bill = {"model": "m", "usage": {"input_tokens": 30, "output_tokens": 7}}
        self.write({"type": "token_usage_record", "payload": bill})

    def write_block(self, reason):
        self.hear(
            f'<hook_prompt hook_run_id="stop:0:/a/hooks.json">{reason}</hook_prompt>', "unknown"
        )

    def use_tool(self, output, name="act", arguments=None):
        call = {"call_id": str(uuid4())}
        self.item(type="function_call", name=name, arguments=json.dumps(arguments or {}), **call)
        self.item(type="function_call_output", output=output, **call)

    def fields(self, reply):
        said = {"last_assistant_message": reply or None}
        return {"hook_event_name": "Stop", "turn_id": self.turn_id, **said}


class Gemini(Session):
    shell, reader = ("run_shell_command", "command"), "read_file"

    def row(self, kind, content, **fields):
        row = {"id": str(uuid4()), "type": kind, "content": content} | fields
        self.write(row, {"$set": {"lastUpdated": "now"}})
        return row

    def write_prompt(self, prompt):
        self.row("user", [{"text": "<session_context>Injected by the agent.</session_context>"}])
        self.prompt_row = self.row("user", [{"text": prompt}])

    def write_reply(self, reply):
        # Its input has a space between chunks, even inside a word.
        self.said.append(f"{reply[:2]} {reply[2:]} ")
        return self.row("gemini", reply, model="m", tokens={"input": 30, "output": 7})

    def write_block(self, reason):
        self.row("user", [{"text": reason}])

    def use_tool(self, output, name="act", arguments=None):
        call = {"id": str(uuid4()), "name": name}
        result = [{"functionResponse": call | {"response": {"output": output}}}]
        call |= {"args": arguments or {}, "status": "success", "result": result}
        self.write(self.write_reply("Let me look.") | {"toolCalls": [call]})
        self.row("user", result)
        self.is_blocked = False

    def fields(self, reply):
        said = "\n".join(self.said)
        return {"hook_event_name": "AfterAgent", "prompt": self.prompt, "prompt_response": said}

    def chunk(self, ending):
        """The input of `AfterModel`."""
        response = {"candidates": [{"content": {"parts": []}, "finishReason": ending}]}
        common = {"session_id": self.id, "transcript_path": str(self.path)}
        return common | {"hook_event_name": "AfterModel", "llm_response": response}
