"""AuthZ: identity, scopes, rate limits and quotas."""
