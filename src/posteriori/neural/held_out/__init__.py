"""What training rows cannot show: the noise and the confidence that hold on new rows."""
