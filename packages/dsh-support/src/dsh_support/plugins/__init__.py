"""What the three plugins for DeepSeek Harness share.

A plugin's JavaScript decides nothing. Its host half relays to a Python side, through
`js/relay.mjs` and `bridge.py`, and its browser half frames a local page, through `js/frame.js` and
`page.py`.
"""
