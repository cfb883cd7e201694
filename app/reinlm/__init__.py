"""LSTM language models, fine-tuned with REINFORCE plus the LM loss.

The public interface is the `reinlm` command and the files that it writes. Every module of this
package is private and may change in any release.
"""

__all__: list[str] = []
