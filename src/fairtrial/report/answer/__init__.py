"""The short form of a result, which fits one screen: the verdict, the cost, the caveats and the next step."""
