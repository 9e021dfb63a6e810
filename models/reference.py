"""BPRE written the slow, literal way, with lists, branches and autograd. It is the oracle for the exported step.

It shares no code with `methods/`, on purpose.
"""

import math
from collections import deque
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, normalize


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)


class ReferenceBpre:
    def __init__(self, text: Tensor, settings: Mapping[str, float]) -> None:
        self.settings, self.scale = settings, 100.0  # CLIP's, until a state is loaded
        self.text = normalize(text)  # classes, width
        self.evolved, self.visual = self.text.clone(), self.text.clone()
        self.evolutions = self.frames = 0
        self.queues: dict[int, list[tuple[float, Tensor]]] = {}  # reward, feature
        self.history: deque[Tensor] = deque(maxlen=int(settings["queue"]))

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Take over the exported method's state."""
        self.text, self.evolved, self.visual = (state[name].clone() for name in ("text", "evolved", "visual"))
        self.evolutions, self.frames = int(state["evolutions"]), int(state["frames"])
        self.scale = float(state["logit_scale"])
        self.queues = {}
        for label, slot in state["queue_frames"].nonzero().tolist():
            entry = float(state["queue_rewards"][label, slot]), state["queue"][label, slot]
            self.queues.setdefault(label, []).append(entry)
        self.history.clear()
        self.history.extend(state["history"].roll(-int(state["history_cursor"]), 0)[-self.frames :][: self.frames])

    def step(self, views: Tensor) -> tuple[Tensor, float]:
        """The logits and the reward for one frame's `views` (views, width)."""
        settings, bits = self.settings, math.log2(len(self.text))
        views, text = normalize(views), normalize(self.evolved)
        order = entropy(self.scale * views @ text.T).argsort(stable=True)
        kept = views[order[: max(1, int(settings["view_share"] * len(views) + 1e-3))]]
        feature = kept.mean(0)
        mean_entropy = torch.special.entr((self.scale * kept @ text.T).softmax(1).mean(0)).sum()
        logits = self.scale * text @ feature
        label, reward = int(logits.argmax()), self._reward(feature, logits)
        self.history.append(feature)

        admitted = mean_entropy / bits <= settings["threshold"] or label not in self.queues
        if admitted:
            self._enqueue(label, reward, feature)
        labels = sorted(self.queues)
        means = torch.stack([self._queue_mean(label) for label in labels])
        if admitted and self.frames % settings["interval"] == 0:
            momentum = settings["momentum"]
            self.visual[labels] = normalize(momentum * self.visual[labels] + (1 - momentum) * means)

        text, keys = self._descend(feature, normalize(means), labels)
        answer = self._score(feature if settings["answer_from_mean"] else views[0], text, keys, labels)
        if entropy(answer) / bits < 0.1:
            self.evolutions += 1
            self.evolved = self.evolved * self.evolutions / (self.evolutions + 1) + text / (self.evolutions + 1)
        self.frames += 1
        return answer, reward

    def _reward(self, feature: Tensor, logits: Tensor) -> float:
        settings = self.settings
        similarity = cosine_similarity(self.visual, feature[None]).mean()
        confidence = 1 - entropy(logits / settings["tau_confidence"]) / math.log(len(logits))
        diversity = 1 - max((float(cosine_similarity(feature, past, dim=0)) for past in self.history), default=0)
        full = (
            settings["similarity_weight"] * similarity
            + settings["confidence_weight"] * confidence
            + settings["diversity_weight"] * diversity
        )
        return float(settings["r_min"] + (full - settings["r_min"]) * min(self.frames / settings["warmup"], 1))

    def _enqueue(self, label: int, reward: float, feature: Tensor) -> None:
        queue = self.queues.setdefault(label, [])
        if len(queue) < self.settings["queue"]:
            queue.append((reward, feature))
            return
        worst = min(range(len(queue)), key=lambda slot: queue[slot][0])
        if reward > queue[worst][0]:
            queue[worst] = (reward, feature)

    def _queue_mean(self, label: int) -> Tensor:
        rewards, features = zip(*self.queues[label], strict=True)
        return (torch.tensor(rewards) / self.settings["tau_queue"]).softmax(0) @ torch.stack(features)

    def _score(self, x: Tensor, text: Tensor, keys: Tensor, labels: list[int]) -> Tensor:
        settings = self.settings
        scores = self.scale * text @ x + settings["gamma"] * (self.visual - self.text) @ x
        cached = settings["alpha"] * torch.exp(-settings["beta"] * (1 - keys @ x))
        return scores.index_add(0, torch.tensor(labels), cached)

    def _descend(self, feature: Tensor, keys: Tensor, labels: list[int]) -> tuple[Tensor, Tensor]:
        residuals = [torch.zeros_like(self.evolved, requires_grad=True), torch.zeros_like(keys, requires_grad=True)]

        def shifted() -> tuple[Tensor, Tensor]:
            return normalize(self.evolved + residuals[0]), normalize(keys + residuals[1])

        optimiser = torch.optim.AdamW(residuals, lr=self.settings["lr"], eps=1e-3)
        with torch.enable_grad():
            new_text, new_keys = shifted()
            alignment = cross_entropy(self.scale * new_keys @ new_text[labels].T, torch.arange(len(labels)))
            loss = entropy(self._score(feature, new_text, new_keys, labels)) + self.settings["align"] * alignment
            loss.backward()
        optimiser.step()
        with torch.no_grad():
            return shifted()
