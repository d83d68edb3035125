"""The same prompts on transformers at its best: batched, one forward pass and no `generate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers

from dsh_judgment._backends.local.cache import converted_model
from dsh_judgment._backends.local.conversion import END, FLAN_T5
from dsh_judgment._backends.local.questions import Logits, PlainClaim, Prompt, answer_all
from dsh_judgment._backends.local.reader import Reader
from dsh_judgment._questions.checks import check_questions

MODEL = "google/flan-t5-base"
BATCH_TOKENS = 1024


class TransformersJudge:
    def __init__(self) -> None:
        self._model = transformers.T5ForConditionalGeneration.from_pretrained(MODEL).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self._reader = Reader(converted_model(MODEL, FLAN_T5))
        self.ask("Hello", {"warm-up": {"kind": "noul", "prompt": "It is a greeting"}})

    def ask(self, state: str, questions: Mapping[str, Mapping[str, Any]]) -> dict[str, PlainClaim]:
        return answer_all(state, check_questions(questions), self._reader, self._label_logits)

    def _label_logits(self, prompts: Sequence[Prompt]) -> list[Logits]:
        ids = self._tokenizer.convert_tokens_to_ids
        found = []
        step = max(1, BATCH_TOKENS // max(prompt.size for prompt in prompts))
        for first in range(0, len(prompts), step):
            batch = prompts[first : first + step]
            sources = [ids([*prompt.state, *prompt.question, END]) for prompt in batch]
            inputs = self._tokenizer.pad({"input_ids": sources}, return_tensors="pt")
            start = torch.zeros((len(batch), 1), dtype=torch.long)
            with torch.inference_mode():
                rows = self._model(**inputs, decoder_input_ids=start, use_cache=False).logits[:, 0]
            for row, prompt in zip(rows, batch, strict=True):
                found.append(row[ids(list(prompt.labels))].double().numpy())
        return found
