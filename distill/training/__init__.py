"""What the student, DALR and DASD share of training: the loop, the model's folder, and a study."""
