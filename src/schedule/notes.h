/* Completing the notes of a task's steps with what the graph knows. */
#ifndef KILN_SCHEDULE_NOTES_H
#define KILN_SCHEDULE_NOTES_H

#include "runtime/program.h"
#include "schedule/tasks.h"

/* Gives the job's expression the shape that ends the names of its kernels. */
void kiln_label_job(const kiln_dag *dag, kiln_job *job);
/* For the program's steps from `first` on, which do the task. `marks` has a zero for each item at
 * first, and is kept from one task to the next. */
void kiln_annotate_steps(const kiln_tasks *tasks, const kiln_task *task, int *marks,
                         kiln_program *program, size_t first);

#endif
