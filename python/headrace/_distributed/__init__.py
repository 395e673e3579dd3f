"""`headrace python --distributed`: one Keras script on many ranks, over MPI."""
