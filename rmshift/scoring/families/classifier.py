"""What the families that transformers loads as a sequence classifier have in common."""

from typing import Any

from rmshift.core.errors import InputError
from rmshift.scoring import inspection
from rmshift.scoring.families.from_checkpoint import CheckpointFamily
from rmshift.scoring.labels import Label, choose_label
from rmshift.scoring.probes import probes
from rmshift.scoring.readings import RunningModel
from rmshift.scoring.settings import Hardware
from rmshift.scoring.truncation import Truncator

_HEADS = ("score", "classifier", "classifier.out_proj", "classification_head.out_proj", "logits_proj")


class ClassifierFamily(CheckpointFamily):
    options = (*CheckpointFamily.options, "output", "label", "embeddings")
    reads_last_token = False

    def settle(self) -> None:
        config = self.checkpoint.config
        self.outputs = inspection.configured_labels(self.checkpoint)
        if self.settings.own_code:
            self.layer, self.label = None, self._label_of_own_code()
            return
        shapes = self.checkpoint.weight_shapes()
        if shapes is None and self.checkpoint.base:
            shapes = self.checkpoint.saved_shapes()
        self.layer = next((name for name in _HEADS if f"{name}.weight" in (shapes or ())), None)
        if shapes and self.layer:
            self.outputs = shapes[f"{self.layer}.weight"][0]
        self._check_head(shapes)
        self.label = choose_label(self.spec.label, self.outputs, config, self.spec.source)

    def _check_head(self, shapes: dict[str, tuple[int, ...]] | None) -> None:
        """Refuses early what it can. Loading checks every weight."""
        source = self.spec.source
        if inspection.is_language_model(self.checkpoint) and not self.layer:
            raise InputError(
                f'"{source}" is a language model with no trained reward head. Use it as a pairwise judge '
                "with --family judge, or as a DPO policy with --reference MODEL. If its reward is the logit "
                "of one token, name that with --reward-label."
            )
        if "score.bias" in (shapes or ()):
            raise InputError(
                f'The head of "{source}" has a bias, which a decoder\'s sequence classifier would drop. Use '
                "--family token_classifier, which adds it and reads the very last token."
            )
        if shapes is None:
            has_head = inspection.saved_from(
                self.checkpoint, "ForSequenceClassification"
            ) or not inspection.architectures(self.checkpoint)
        else:
            has_head = any(
                shape[:-1] == (self.outputs,) and "embed" not in name for name, shape in shapes.items()
            )
        if not has_head and self.checkpoint.base and self.checkpoint.base.weight_shapes() is not None:
            raise InputError(
                f'The adapter "{source}" was saved without its reward head, and its base has none. Train '
                'it with task_type="SEQ_CLS", or with the head in modules_to_save.'
            )
        if not has_head and not self.checkpoint.base:
            raise InputError(
                f'"{source}" has no trained reward head, so its scores would be random. Give a checkpoint '
                "saved from a sequence classifier."
            )

    def _label_of_own_code(self) -> Label | None:
        """Only running the code shows how wide a named output is, so its columns go by their index."""
        given = self.spec.label
        if given is None:
            return None
        if self.spec.output in (None, "logits") and self.outputs > 1 and "id2label" in self.checkpoint.config:
            return choose_label(given, self.outputs, self.checkpoint.config, self.spec.source)
        if not given.isdecimal():
            raise InputError(
                f'"{self.spec.source}" has no names for that output. Give --reward-label an index.'
            )
        return Label(given, int(given))

    def head(self) -> str:
        if self.settings.own_code:
            layer = f'its own code\'s "{self.spec.output or "logits"}"'
        else:
            layer = f'the layer "{self.layer}"' if self.layer else "the sequence classifier's"
        return f"{layer}: {self.label or 'its one raw output'}"

    def config_changes(self, tokenizer: Any) -> dict[str, Any]:
        return {} if self.settings.own_code else {"num_labels": self.outputs}

    def start(self, truncate: Truncator, hardware: Hardware) -> RunningModel:
        from rmshift.scoring.engines.classifiers import classifier_engines
        from rmshift.scoring.engines.weights import load_model

        changes = self.config_changes(truncate.format.tokenizer)
        own, faster = classifier_engines(
            load_model("AutoModelForSequenceClassification", self.settings, hardware, **changes),
            self.settings.max_length,
            is_chat=self.reads_last_token,
            is_stock=not self.settings.own_code,
            output=self.spec.output,
            label=self.label,
        )
        running = self.running(self.checked(own, faster, truncate), truncate, hardware)
        if self.spec.embeddings and running.read(probes(1)[-1:])[0].embedding is None:
            raise InputError(
                f'"{self.spec.source}" does not end in a layer with one output, so it gives no embeddings.'
            )
        return running
