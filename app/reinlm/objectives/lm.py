"""Plain language modelling: the cross-entropy of the next token."""

from torch import Tensor

from reinlm.model.lstm import LanguageModel
from reinlm.model.output import cross_entropy
from reinlm.objectives.base import Batch, Objective, Outcome


class LanguageModelling(Objective):
    def __init__(self, model: LanguageModel, dropout: float) -> None:
        super().__init__(model)
        self.dropout = dropout

    def forward(self, batch: Batch, state: Tensor) -> Outcome:
        lexicon = self.model.lexicon(batch.rows)
        masks = self.model.dropout_masks(batch.noise, len(batch.inputs), self.dropout)
        hidden, next_state = self.model(self.model.embed(batch.inputs, lexicon), state, masks)
        loss, _ = cross_entropy(hidden, batch.targets, lexicon)
        return Outcome(loss, next_state, {"lm": loss})
