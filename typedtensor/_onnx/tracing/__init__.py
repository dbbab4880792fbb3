"""Recording a function so that its graph holds for every size that the function takes."""
