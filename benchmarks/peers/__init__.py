"""Our quotas beside two other limiters, in their own frameworks, with a scripted model."""
