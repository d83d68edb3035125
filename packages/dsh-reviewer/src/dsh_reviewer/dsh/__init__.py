"""The reviewer inside DeepSeek Harness, where it steers an answer within its turn."""

from ._patch import profile_patch
from ._reviewer import HarnessReviewer, ShimError

__all__ = ["HarnessReviewer", "ShimError", "profile_patch"]
