"""What the vision transformers share, and CLIP's."""

from collections.abc import Iterable

from torch import Tensor, nn

from bpre.models.backbones import MEAN, STD, Colour
from bpre.models.backbones.layers import Block, Linear, open_clip_blocks, plain_norm, standardise, unit
from bpre.models.backbones.merging import SIZE_POWER, UNMERGED, Schedule, plan_merges, token_cosines


class Readout(nn.Module):
    """From the tokens that are left after the last block to embeddings. This one projects a lone class token."""

    def __init__(self, norm: nn.Module, **readers: Linear) -> None:
        super().__init__()
        self.norm = norm
        self.readers = nn.ModuleDict(readers)  # all that takes the norm's output

    def forward(self, x: Tensor, offsets: Tensor | None = None) -> Tensor:
        return self.readers["projection"](self.norm(x.flatten(1)))


class VisionTransformer(nn.Module):
    mean: Colour
    std: Colour
    class_token: bool  # it comes first, and is all that is read after the last block
    positions: Tensor  # (tokens, width), with all else that is added to a token whatever the image
    first_norm: nn.Module
    head: Readout

    def __init__(self, kernel: Tensor, positions: Tensor, blocks: Iterable[Block], schedule: Schedule) -> None:
        super().__init__()
        self.patch = kernel.shape[-1]  # the kernel is (width, 3, patch, patch)
        self.embedding = Linear(kernel.permute(2, 3, 1, 0).flatten(0, 2))
        self.register_buffer("positions", positions.detach())
        self.blocks = nn.ModuleList(blocks)
        self.epsilon: float = self.layers()[0].attention_norm.eps  # type: ignore[assignment]
        self.merges = plan_merges(schedule, len(self.blocks), len(positions), self.class_token)

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 (batch, size, size, 3) to unit embeddings (batch, embedding width)."""
        return self.transform(self.tokens(pixels))

    def transform(self, x: Tensor) -> Tensor:
        sizes, offsets = x[:, :, :1] * 0 + 1, None  # (batch, tokens, 1): the patches that each token stands for
        for index, block in enumerate(self.layers()):
            x, attention = block.attend(x, offsets, x[:, :1] if self.updates_one_token(index) else None)
            if str(index) in self.merges:
                x, sizes = self.merges[str(index)](x, sizes, attention, token_cosines(x))
                offsets = SIZE_POWER * sizes.log().transpose(1, 2)[:, None]  # (batch, 1, 1, tokens)
            x = block.feed_forward(x)
        return unit(self.head(x, offsets))

    def updates_one_token(self, index: int) -> bool:
        return self.class_token and index == len(self.blocks) - 1

    def layers(self) -> list[Block]:
        return [block for block in self.blocks if isinstance(block, Block)]

    def tokens(self, pixels: Tensor) -> Tensor:
        x = self.embedding(self.patches(standardise(pixels, self.mean, self.std))).float()  # (batch, patches, width)
        if self.class_token:
            x = nn.functional.pad(x, (0, 0, 1, 0))
        return self.first_norm(x + self.positions)

    def patches(self, image: Tensor) -> Tensor:
        grid, row = image.shape[1] // self.patch, self.patch * 3
        return image.reshape(-1, self.patch, grid, row).transpose(1, 2).reshape(-1, grid * grid, self.patch * row)


class ClipVision(VisionTransformer):
    mean, std, class_token = MEAN, STD, True

    def __init__(self, visual: nn.Module, schedule: Schedule = UNMERGED) -> None:
        positions = visual.get_parameter("positional_embedding").detach().clone()
        positions[0] += visual.get_parameter("class_embedding").detach()
        super().__init__(visual.get_parameter("conv1.weight"), positions, open_clip_blocks(visual), schedule)
        self.first_norm = plain_norm(visual, "ln_pre")
        self.head = Readout(plain_norm(visual, "ln_post"), projection=Linear(visual.get_parameter("proj")))
