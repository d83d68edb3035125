"""The page of `dsh web`, as a user works it. Its labels are read in English."""

from tests.real.dsh import START_SECONDS


class Conversation:
    """Opens the first session of a fresh DSH_HOME, on a Playwright page at the harness's link."""

    def __init__(self, page):
        self.page = page
        page.set_default_timeout(START_SECONDS * 1000)
        # The folder offered is the user's home, which is the workspace.
        for label in ("Continue", "Choose workspace", "Open"):
            self._click("button", label)
        self.answers = page.locator("[data-chat-flow-kind=assistant-step]")
        self.turn_ends = page.locator("[data-chat-flow-kind=turn-tail]")

    def send(self, prompt):
        """Wait for the turn to end, and return its action row. The Chat tab must be open."""
        ended = self.turn_ends.nth(self.turn_ends.count())
        self.begin(prompt)
        ended.wait_for(state="attached")
        return ended

    def begin(self, prompt):
        self.page.locator("[data-composer-card] textarea:enabled:not([readonly])").fill(prompt)
        self._click("button", "Send message")

    def stop(self):
        """A turn that is stopped before its first word leaves no action row."""
        self._click("button", "Stop generating")
        self.page.get_by_role("button", name="Send message").wait_for()

    def open_tab(self, label):
        self._click("tab", label)

    def open_settings(self, section):
        self._click("button", "Settings")
        self._click("button", section)

    def _click(self, role, label):
        self.page.get_by_role(role, name=label, exact=True).first.click()
