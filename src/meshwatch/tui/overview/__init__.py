"""The first screen: the tree of checks or rules, and a preview of the row under the cursor."""
