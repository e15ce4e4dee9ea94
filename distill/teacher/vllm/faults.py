"""How patient a run is with its servers."""

import random

from pydantic import Field

from distill.core.settings import FrozenModel


class FaultSettings(FrozenModel):
    outage_wait_s: float = Field(default=900, ge=0)
    """How long to wait while no server answers, before stopping."""
    request_timeout_s: float = Field(default=1800, gt=0)
    """From sending a request to its reply. Hanging up aborts the generation, so this is generous."""
    stall_s: float = Field(default=60, gt=0)
    """After this long without progress a small probe is sent, and has as long again to return."""
    attempts: int = Field(default=8, ge=1)
    """How often a request may fail on a sound server before its input is dropped."""
    backoff_s: float = Field(default=0.25, ge=0)
    """The first pause before a retry. It doubles, up to 32 times this."""
    control_inputs: int = Field(default=8, ge=0)
    """How many inputs that succeeded before are asked again, to tell a bad server from bad inputs. 0 trusts it."""
    weights_check_s: float = Field(default=10, gt=0)
    """How often each server is asked which weights it has."""
    restarts: int = Field(default=5, ge=0)
    """How often a run restarts a server of its own that has died or hung."""
    server_start_s: float = Field(default=3600, gt=0)
    """How long such a server may take to start. The first start downloads the weights."""

    def pause_s(self, retries: int) -> float:
        return self.backoff_s * 2.0 ** min(retries, 5) * random.uniform(0.5, 1)
