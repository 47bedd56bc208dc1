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
_NEVER = -1e4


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
        drawn = {name: 0.02 * torch.randn(self.get_parameter(name).shape) for name in ("by_relation", "shared", "root")}
        return drawn | {"scale": torch.tensor(len(self.root) ** 0.25)}

    def sides(self, heads: Tensor, dependents: Tensor, noise: float) -> list[Tensor]:
        """Each word as a head (batch, words, head_size) and as a dependent (batch, words, relation_size)."""
        heads, dependents = dropout(self.head(heads).relu(), noise), dropout(self.dependent(dependents).relu(), noise)
        return [heads / self.scale, self.narrow(dependents) / self.scale]

    def log_probabilities(self, heads: Tensor, dependents: Tensor, mask: Tensor) -> Tensor:
        """(batch, words, (1 + words) * relations). Candidate 0 is ROOT, which alone has relation 0."""
        (rows, words), (relations, size, _) = mask.shape, self.by_relation.shape
        # ROOT is a row in front with a feature of its own, so that one product makes every candidate.
        heads = F.pad(heads, (0, 1, 1, 0))
        heads[:, 0, -1] = 1
        weights = torch.cat([self.by_relation + self.shared, self.root.expand(relations, size)[..., None]], 2)
        candidates = linear(heads, weights.flatten(0, 1)).view(rows, (1 + words) * relations, size)
        is_root = torch.arange(relations, device=mask.device) == 0
        allowed = torch.cat([is_root.expand(rows, 1, -1), mask[..., None] & ~is_root], 1).view(rows, 1, -1)
        return (
            torch.baddbmm((~allowed * _NEVER).to(dependents.dtype), dependents, candidates.mT).float().log_softmax(-1)
        )


def _parts(lengths: list[int], relations: int) -> Iterator[tuple[list[int], int]]:
    """Rows to score together, and the longest of them."""
    if max(lengths) > MAX_WORDS:
        raise ValueError(f"A sentence has {max(lengths):,} words, and the parser's limit is {MAX_WORDS:,}. Split it.")
    rows = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    while rows:
        longest = max(lengths[rows[0]], 1)
        count = max(_SCORES_AT_ONCE // (longest**2 * relations), 1)
        yield rows[:count], longest
        rows = rows[count:]


class Parser(Head):
    """A word's label is `head * relations + relation`, where head 0 is ROOT and relation 0 is the root's."""

    _PAIRS = {"forward_forward": (0, 0), "forward_backward": (0, 1), "backward_forward": (1, 0)}
    _PAIRS |= {"backward_backward": (1, 1), "full": (2, 2)}

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.relations = len(labels)
        sizes = [config.layer_sizes[1] // 2] * 2 + [sum(config.layer_sizes[1:])]
        self.primary = ArcScorer(sizes[2], sizes[2], config, self.relations)
        self.students = nn.ModuleDict(
            {name: ArcScorer(sizes[u], sizes[t], config, self.relations) for name, (u, t) in self._PAIRS.items()}
        )

    def teach(self, views: Views) -> list[Tensor]:
        """Only the two sides: the targets themselves are too large to keep for a whole batch."""
        full = views.full
        return self.primary.sides(full, full, views.noise)

    def _mean_over_words(self, loss: Callable[..., Tensor], mask: Tensor, tensors: list[Tensor]) -> Tensor:
        """`loss(mask, *tensors)` summed over parts of the batch, each with its real words first."""
        order = ReadingOrder(mask)
        arranged = [order.arrange(tensor) for tensor in (mask, *tensors)]
        parts = list(_parts(order.lengths.tolist(), self.relations))
        # The backward pass works each part out again, so memory holds one at a time.
        recomputes = len(parts) > 1 and torch.is_grad_enabled()
        total = torch.zeros((), device=mask.device)
        for rows, longest in parts:
            inputs = [(tensor[rows] if len(parts) > 1 else tensor)[:, :longest] for tensor in arranged]
            total = total + (checkpoint(loss, *inputs, use_reentrant=False) if recomputes else loss(*inputs))
        return total / mask.sum().clamp(min=1)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, None]:
        def loss(mask: Tensor, heads: Tensor, dependents: Tensor, gold: Tensor) -> Tensor:
            scores = self.primary.log_probabilities(heads, dependents, mask)
            return F.nll_loss(scores.flatten(0, 1), gold.masked_fill(~mask, IGNORED).flatten(), reduction="sum")

        return self._mean_over_words(loss, views.mask, [*self.teach(views), labels.long()]), None

    def student_inputs(self, views: Views) -> dict[str, tuple[Tensor, Tensor]]:
        """For each view, the states of the heads and of the dependents."""
        states = [*views.directions, views.full]
        return {name: (states[head], states[dependent]) for name, (head, dependent) in self._PAIRS.items()}

    def student_loss(self, views: Views, targets: list[Tensor]) -> Tensor:
        def loss(mask: Tensor, *sides: Tensor) -> Tensor:
            with torch.no_grad():
                log_targets = self.primary.log_probabilities(sides[0], sides[1], mask)
                weights = log_targets.exp().mul_(mask[..., None]).flatten()
            students = zip(self.students.values(), sides[2::2], sides[3::2], strict=True)
            agreement = sum(weights @ one.log_probabilities(*both, mask).flatten() for one, *both in students)
            return len(self.students) * (weights @ log_targets.flatten()) - agreement

        inputs = self.student_inputs(views).items()
        sides = [side for name, states in inputs for side in self.students[name].sides(*states, views.noise)]
        return self._mean_over_words(loss, views.mask, [*targets, *sides])

    @torch.no_grad()
    def predict(self, views: Views) -> Tensor:
        """(batch, words, 2): each word's head and relation in the likeliest tree with a single root."""
        order, (rows, width) = ReadingOrder(views.mask), views.mask.shape
        mask, heads, dependents = (order.arrange(tensor) for tensor in (views.mask, *self.teach(views)))
        lengths, result = order.lengths.tolist(), torch.zeros(rows, width, 2, dtype=torch.long)
        for part, longest in _parts(lengths, self.relations) if width else ():
            scores = self.primary.log_probabilities(*(tensor[part, :longest] for tensor in (heads, dependents, mask)))
            arcs, relations = (best.cpu() for best in scores.unflatten(2, (-1, self.relations)).max(3))
            for row, row_arcs, row_relations in zip(part, arcs, relations, strict=True):
                words = lengths[row]
                chosen = torch.from_numpy(best_tree(row_arcs[:words, : words + 1].numpy()))
                result[row, :words] = torch.stack([chosen, row_relations[torch.arange(words), chosen]], 1)
        return order.restore(result.to(mask.device))
