from handrail.agent.models.protocol import Results
from handrail.testing import ScriptedModel


class RecordingModel(ScriptedModel):
    """A scripted model that records each prompt that it receives."""

    def __init__(self, turns):
        super().__init__(turns)
        self.prompts = []

    def respond(self, prompt, on_text=None):
        self.prompts.append(prompt)
        return super().respond(prompt, on_text)

    def get_last_results(self):
        messages = self.prompts[-1].messages
        return [result for m in messages if isinstance(m, Results) for result in m.results]
