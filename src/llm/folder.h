/* The small files of a Hugging Face folder. Errors name the file, and leave out the folder. */
#ifndef KILN_LLM_FOLDER_H
#define KILN_LLM_FOLDER_H

#include "io/json.h"

bool kiln_is_folder(const char *path);
/* "folder/name", for free(). */
char *kiln_path_in(const char *folder, const char *name);
bool kiln_folder_has(const char *folder, const char *name);
/* Appends a whole file. `folder` may be NULL, and the error then names nothing. */
kiln_status kiln_folder_read(const char *folder, const char *name, kiln_text *contents);
/* As kiln_io_blame(), unless the error starts with the path, as a checkpoint's does. */
void kiln_blame_once(const char *path);

#if KILN_HAVE_JANSSON
/* An object, for json_decref(). All its numbers are real, since Python writes integers of any size.
 */
json_t *kiln_parse_settings(const char *text, size_t length);
/* The same from a file. One that is absent gives an empty object. */
json_t *kiln_folder_settings(const char *folder, const char *name);
/* `object[key]`, or NULL if that is absent or null. */
json_t *kiln_json_given(const json_t *object, const char *key);
/* Whether `object[key]` is this string. */
bool kiln_json_says(const json_t *object, const char *key, const char *text);
#endif

#endif
