"""What saves the policy from being asked, or from working an answer out twice."""
