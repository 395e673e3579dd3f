/* The element of a string tensor: 24 bytes, which hold a short text or point to a longer one.
 *
 * The lowest two bits of the first byte give the kind, and the length stands above them. Programs
 * compile these functions in, so the layout is part of the binary interface. It is little-endian.
 */

#ifndef TENSORFLOW_CORE_PLATFORM_CTSTRING_H_
#define TENSORFLOW_CORE_PLATFORM_CTSTRING_H_

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum TF_TString_Type {
  TF_TSTR_SMALL,  /* The text lies in the struct. */
  TF_TSTR_LARGE,  /* It lies in memory from malloc, which the struct owns. */
  TF_TSTR_OFFSET, /* It lies at some distance from the struct. */
  TF_TSTR_VIEW,   /* It lies in somebody else's memory. */
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

enum { TF_TString_SmallCapacity = 22 };

typedef struct TF_TString {
  union {
    struct {
      size_t size;
      size_t cap;
      char* ptr;
    } large;
    struct {
      uint8_t size;
      char str[TF_TString_SmallCapacity + 1];
    } smll;
    struct {
      uint32_t size;
      uint32_t offset;
    } offset;
    struct {
      size_t size;
      const char* ptr;
    } view;
  } u;
} TF_TString;

/* Makes an empty string of uninitialised memory. */
static inline void TF_TString_Init(TF_TString* text) { memset(text, 0, sizeof *text); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* text) {
  return (TF_TString_Type)(text->u.smll.size & TF_TSTR_TYPE_MASK);
}

static inline size_t TF_TString_GetSize(const TF_TString* text) {
  const TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_SMALL) return text->u.smll.size / 4;
  return type == TF_TSTR_OFFSET ? text->u.offset.size / 4 : text->u.large.size / 4;
}

static inline size_t TF_TString_GetCapacity(const TF_TString* text) {
  if (TF_TString_GetType(text) == TF_TSTR_LARGE) return text->u.large.cap;
  return TF_TString_GetType(text) == TF_TSTR_SMALL ? TF_TString_SmallCapacity : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* text) {
  const TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_OFFSET) return (const char*)text + text->u.offset.offset;
  if (type == TF_TSTR_VIEW) return text->u.view.ptr;
  return type == TF_TSTR_LARGE ? text->u.large.ptr : text->u.smll.str;
}

/* Frees what the string owns. It may be used again afterwards. */
static inline void TF_TString_Dealloc(TF_TString* text) {
  if (TF_TString_GetType(text) != TF_TSTR_LARGE) return;
  free(text->u.large.ptr);
  TF_TString_Init(text);
}

/* Makes `text` own `size` bytes, which start with the `count` bytes at `start`. Those may be its
 * own. Gives null, and leaves the string alone, if there is no memory. */
static inline char* headrace_rebuild_string(TF_TString* text, size_t size, const char* start,
                                            size_t count) {
  TF_TString made;
  char* bytes = made.u.smll.str;
  TF_TString_Init(&made);
  if (size <= TF_TString_SmallCapacity) {
    made.u.smll.size = (uint8_t)(size * 4);
  } else {
    made.u.large.size = size * 4 + TF_TSTR_LARGE;
    made.u.large.cap = size | 15;
    made.u.large.ptr = bytes = (char*)malloc(made.u.large.cap + 1);
    if (!bytes) return bytes;
  }
  if (count > 0) memcpy(bytes, start, count);
  bytes[size] = 0;
  TF_TString_Dealloc(text);
  *text = made;
  return (char*)TF_TString_GetDataPointer(text);
}

static inline void TF_TString_Copy(TF_TString* text, const char* bytes, size_t size) {
  headrace_rebuild_string(text, size, bytes, size);
}

/* Points at the bytes, which must outlive the string. */
static inline void TF_TString_AssignView(TF_TString* text, const char* bytes, size_t size) {
  TF_TString_Dealloc(text);
  text->u.view.size = size * 4 + TF_TSTR_VIEW;
  text->u.view.ptr = bytes;
}

/* Keeps as much of the text as fits, and gives its bytes. */
static inline char* TF_TString_ResizeUninitialized(TF_TString* text, size_t size) {
  const size_t old_size = TF_TString_GetSize(text);
  return headrace_rebuild_string(text, size, TF_TString_GetDataPointer(text),
                                 old_size < size ? old_size : size);
}

static inline char* TF_TString_Resize(TF_TString* text, size_t size, char filler) {
  const size_t old_size = TF_TString_GetSize(text);
  char* bytes = TF_TString_ResizeUninitialized(text, size);
  if (bytes && size > old_size) memset(bytes + old_size, filler, size - old_size);
  return bytes;
}

static inline char* TF_TString_GetMutableDataPointer(TF_TString* text) {
  if (TF_TString_GetType(text) <= TF_TSTR_LARGE) return (char*)TF_TString_GetDataPointer(text);
  return TF_TString_ResizeUninitialized(text, TF_TString_GetSize(text));
}

static inline void TF_TString_AppendN(TF_TString* text, const char* bytes, size_t size) {
  const size_t old_size = TF_TString_GetSize(text);
  TF_TString joined;
  char* room;
  TF_TString_Init(&joined);
  room =
      headrace_rebuild_string(&joined, old_size + size, TF_TString_GetDataPointer(text), old_size);
  if (!room) return;
  if (size > 0) memcpy(room + old_size, bytes, size);
  TF_TString_Dealloc(text);
  *text = joined;
}

static inline void TF_TString_Append(TF_TString* text, const TF_TString* tail) {
  TF_TString_AppendN(text, TF_TString_GetDataPointer(tail), TF_TString_GetSize(tail));
}

/* Copies a text that `from` owns, and points at one that it does not. */
static inline void TF_TString_Assign(TF_TString* text, const TF_TString* from) {
  if (TF_TString_GetType(from) <= TF_TSTR_LARGE) {
    TF_TString_Copy(text, TF_TString_GetDataPointer(from), TF_TString_GetSize(from));
  } else {
    TF_TString_AssignView(text, TF_TString_GetDataPointer(from), TF_TString_GetSize(from));
  }
}

/* The same, but takes over the memory that `from` owns. */
static inline void TF_TString_Move(TF_TString* text, TF_TString* from) {
  if (TF_TString_GetType(from) != TF_TSTR_LARGE) {
    TF_TString_Assign(text, from);
  } else if (text != from) {
    TF_TString_Dealloc(text);
    *text = *from;
    TF_TString_Init(from);
  }
}

#ifdef __cplusplus
}
#endif

#endif
