"""The dependency parser: s(u, t, r) = ReLU(W_head z_u)' (W_r + W) ReLU(W_dep z_t), one softmax over all (u, r)."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from ...base.losses import IGNORED
from ...layers.dropout import dropout
from ...layers.linear import Linear, linear
from ...layers.recurrent import ReadingOrder
from ...layers.trees import MAX_WORDS, best_tree
from .configuration_cross_view import CrossViewConfig
from .encoder_cross_view import Views
from .heads_cross_view import Head

# Scores grow with the square of the length, so a batch is scored in parts of about this many.
_SCORES_AT_ONCE = 1 << 22
_FORBIDDEN_ARC_SCORE = -1e4
_ARC_WEIGHT_STD = 0.02
# For each student, the view that it has of the head and of the dependent.
_PARSER_STUDENT_VIEWS = {
    "forward_forward": ("forward", "forward"),
    "forward_backward": ("forward", "backward"),
    "backward_forward": ("backward", "forward"),
    "backward_backward": ("backward", "backward"),
    "full": ("full", "full"),
}


class ArcScorer(nn.Module):
    def __init__(self, head_input: int, dependent_input: int, config: CrossViewConfig, relations: int) -> None:
        super().__init__()
        self.head = Linear(head_input, config.head_size)
        self.dependent = Linear(dependent_input, config.head_size)
        self.narrow = Linear(config.head_size, config.relation_size)
        self.by_relation = nn.Parameter(torch.empty(relations, config.relation_size, config.head_size))
        self.shared = nn.Parameter(torch.empty(config.relation_size, config.head_size))
        self.root = nn.Parameter(torch.empty(config.relation_size))
        self.scale = nn.Parameter(torch.empty(()))

    def initial_values(self) -> dict[str, Tensor]:
        values = {}
        for name in ("by_relation", "shared", "root"):
            values[name] = _ARC_WEIGHT_STD * torch.randn(self.get_parameter(name).shape)
        # Both sides are divided by this, so their product is divided by the square root of `relation_size`.
        values["scale"] = torch.tensor(len(self.root) ** 0.25)
        return values

    def sides(self, heads: Tensor, dependents: Tensor, noise: float) -> list[Tensor]:
        """Return each word as a head (batch, words, head_size) and as a dependent (batch, words, relation_size)."""
        heads = dropout(self.head(heads).relu(), noise)
        dependents = dropout(self.dependent(dependents).relu(), noise)
        return [heads / self.scale, self.narrow(dependents) / self.scale]

    def log_probabilities(self, heads: Tensor, dependents: Tensor, mask: Tensor) -> Tensor:
        """Return (batch, words, (1 + words) * relations). Candidate 0 is ROOT, which alone has relation 0."""
        rows, words = mask.shape
        relations, size, _ = self.by_relation.shape
        # ROOT is a row in front with a feature of its own, so that one product makes every candidate.
        heads = F.pad(heads, (0, 1, 1, 0))
        heads[:, 0, -1] = 1
        weights = torch.cat([self.by_relation + self.shared, self.root.expand(relations, size)[..., None]], 2)
        candidates = linear(heads, weights.flatten(0, 1)).view(rows, (1 + words) * relations, size)
        is_root = torch.arange(relations, device=mask.device) == 0
        allowed = torch.cat([is_root.expand(rows, 1, -1), mask[..., None] & ~is_root], 1).view(rows, 1, -1)
        penalties = (~allowed * _FORBIDDEN_ARC_SCORE).to(dependents.dtype)
        scores = torch.baddbmm(penalties, dependents, candidates.mT)
        return scores.float().log_softmax(-1)


def _batch_parts(lengths: list[int], relations: int) -> Iterator[tuple[list[int], int]]:
    """Yield the rows to score together, and the length of the longest of them."""
    if max(lengths) > MAX_WORDS:
        raise ValueError(f"A sentence has {max(lengths):,} words, and the parser's limit is {MAX_WORDS:,}. Split it.")
    rows = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    while rows:
        longest = max(lengths[rows[0]], 1)
        count = max(_SCORES_AT_ONCE // (longest**2 * relations), 1)
        yield rows[:count], longest
        rows = rows[count:]


class Parser(Head):
    """This head finds each word's head and relation.

    A word's label is `head * relations + relation`, where head 0 is ROOT and relation 0 is the root's.
    """

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.relations = len(labels)
        direction_size = config.layer_sizes[1] // 2
        sizes = {"forward": direction_size, "backward": direction_size, "full": sum(config.layer_sizes[1:])}
        self.primary = ArcScorer(sizes["full"], sizes["full"], config, self.relations)
        self.students = nn.ModuleDict()
        for name, (head_view, dependent_view) in _PARSER_STUDENT_VIEWS.items():
            self.students[name] = ArcScorer(sizes[head_view], sizes[dependent_view], config, self.relations)

    def teach(self, views: Views) -> list[Tensor]:
        """Return only the two sides, since the targets themselves are too large to keep for a whole batch."""
        full = views.full
        return self.primary.sides(full, full, views.noise)

    def _mean_over_words(self, loss: Callable[..., Tensor], mask: Tensor, tensors: list[Tensor]) -> Tensor:
        """Return `loss(mask, *tensors)` per word. It is summed over parts of the batch, with the real words first."""
        order = ReadingOrder(mask)
        arranged = [order.arrange(tensor) for tensor in (mask, *tensors)]
        parts = list(_batch_parts(order.lengths.tolist(), self.relations))
        total = torch.zeros((), device=mask.device)
        for rows, longest in parts:
            if len(parts) > 1:
                inputs = [tensor[rows][:, :longest] for tensor in arranged]
            else:
                inputs = [tensor[:, :longest] for tensor in arranged]
            if len(parts) > 1 and torch.is_grad_enabled():
                # The backward pass works each part out again, so memory holds one at a time.
                total = total + checkpoint(loss, *inputs, use_reentrant=False)
            else:
                total = total + loss(*inputs)
        return total / mask.sum().clamp(min=1)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, None]:
        def loss(mask: Tensor, heads: Tensor, dependents: Tensor, gold: Tensor) -> Tensor:
            scores = self.primary.log_probabilities(heads, dependents, mask)
            return F.nll_loss(scores.flatten(0, 1), gold.masked_fill(~mask, IGNORED).flatten(), reduction="sum")

        return self._mean_over_words(loss, views.mask, [*self.teach(views), labels.long()]), None

    def student_inputs(self, views: Views) -> dict[str, tuple[Tensor, Tensor]]:
        """Return, for each student, the states of the heads and of the dependents."""
        forward, backward = views.directions
        states = {"forward": forward, "backward": backward, "full": views.full}
        return {name: (states[head], states[dependent]) for name, (head, dependent) in _PARSER_STUDENT_VIEWS.items()}

    def student_loss(self, views: Views, targets: list[Tensor]) -> Tensor:
        def divergence(mask: Tensor, teacher_heads: Tensor, teacher_dependents: Tensor, *sides: Tensor) -> Tensor:
            """Return the summed KL(teacher || student). `sides` holds each student's heads, then its dependents."""
            with torch.no_grad():
                log_targets = self.primary.log_probabilities(teacher_heads, teacher_dependents, mask)
                weights = log_targets.exp().mul_(mask[..., None]).flatten()
            agreements = []
            for student, heads, dependents in zip(self.students.values(), sides[::2], sides[1::2], strict=True):
                agreements.append(weights @ student.log_probabilities(heads, dependents, mask).flatten())
            return len(self.students) * (weights @ log_targets.flatten()) - sum(agreements)

        sides = []
        for name, (heads, dependents) in self.student_inputs(views).items():
            sides.extend(self.students[name].sides(heads, dependents, views.noise))
        return self._mean_over_words(divergence, views.mask, [*targets, *sides])

    @torch.no_grad()
    def predict(self, views: Views) -> Tensor:
        """Return (batch, words, 2): each word's head and relation in the likeliest tree with a single root."""
        order = ReadingOrder(views.mask)
        mask, heads, dependents = (order.arrange(tensor) for tensor in (views.mask, *self.teach(views)))
        lengths = order.lengths.tolist()
        n_rows, width = views.mask.shape
        result = torch.zeros(n_rows, width, 2, dtype=torch.long)
        if width == 0:
            return order.restore(result.to(mask.device))
        for rows, longest in _batch_parts(lengths, self.relations):
            scores = self.primary.log_probabilities(
                heads[rows, :longest], dependents[rows, :longest], mask[rows, :longest]
            )
            # Each arc takes its best relation: (rows, words, 1 + words).
            arc_scores, relations = scores.unflatten(2, (-1, self.relations)).max(3)
            for row, row_scores, row_relations in zip(rows, arc_scores.cpu(), relations.cpu(), strict=True):
                words = lengths[row]
                chosen = torch.from_numpy(best_tree(row_scores[:words, : words + 1].numpy()))
                result[row, :words] = torch.stack([chosen, row_relations[torch.arange(words), chosen]], 1)
        return order.restore(result.to(mask.device))
