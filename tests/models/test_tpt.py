"""TPT against open_clip's own text tower, at its full length and under a real AdamW."""

import open_clip
import pytest
import torch
from bundles import tiny_clip, tiny_siglip
from torch.nn.functional import normalize

from bpre.models.backbones.text import TextEncoder
from bpre.models.reference import entropy
from bpre.models.tpt import PromptTuner

PROMPTS = [f"a photo of a {name}." for name in ("cat", "cup of coffee", "open gate", "rocket on its launch pad")]


@pytest.mark.parametrize(("lr", "share"), [(5e-3, 0.1), (0.1, 0.5)])
@pytest.mark.parametrize("siglip", [False, True])
def test_it_is_one_step_of_a_real_adamw_on_the_four_first_words(siglip, lr, share):
    clip, words, first = tiny_siglip() if siglip else tiny_clip(), open_clip.SimpleTokenizer(), 0 if siglip else 1
    tower = clip.text if siglip else clip

    def tokenize(text):  # SigLIP's prompts have no start token
        return [*[words.sot_token_id] * first, *words.encode(text), words.eot_token_id]

    tuner = PromptTuner(TextEncoder(tower), tokenize, PROMPTS, 100.0, (0, clip.context_length) if siglip else None)
    tokens = torch.zeros(len(PROMPTS), clip.context_length, dtype=torch.long)
    for row, prompt in zip(tokens, PROMPTS, strict=True):
        ids = tokenize(prompt)
        row[: len(ids)] = torch.tensor(ids)
    untuned = clip.encode_text(tokens, normalize=True)

    def prototypes(context):
        def spliced(_, __, rows):
            return torch.cat([rows[:, :first], context.expand(len(PROMPTS), -1, -1), rows[:, first + 4 :]], 1)

        with tower.token_embedding.register_forward_hook(spliced):
            return clip.encode_text(tokens, normalize=True)

    generator = torch.Generator().manual_seed(0)
    for _ in range(5):
        noise = 0.01 * torch.randn(64, untuned.shape[1], generator=generator)
        views = normalize(torch.linalg.pinv(untuned).sum(1) + noise)  # about as near to each class as to the others
        context = torch.nn.Parameter(tower.token_embedding.weight[words.encode("a photo of a")])
        optimiser = torch.optim.AdamW([context], lr)
        logits = 100 * views @ prototypes(context).T
        kept = logits[entropy(logits).argsort()[: int(share * 64)]]
        torch.special.entr(kept.softmax(1).mean(0)).sum().backward()
        optimiser.step()
        expected = 100 * prototypes(context.detach()) @ views[0]

        found = tuner.step(views, {"lr": torch.tensor(lr), "view_share": torch.tensor(share)})
        torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
        torch.testing.assert_close(tuner.zero_shot(views), 100 * untuned @ views[0], atol=2e-3, rtol=0)
        assert (found - tuner.zero_shot(views)).abs().max() > 0.2
