"""The reviewer inside DeepSeek Harness, where it steers an answer within its turn."""

from ._harness import HarnessReviewer, ShimError, profile_patch

__all__ = ["HarnessReviewer", "ShimError", "profile_patch"]
