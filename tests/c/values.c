/* Statuses, buffers, tensors and strings. */

#include "tensorflow/c/c_api_experimental.h"
#include "transcript.h"

static void show_payload(const char* key, const char* value, void* label) {
  printf("%s has the payload %s = %s\n", (const char*)label, key, value);
}

static void show_statuses(void) {
  TF_Status* own = TF_NewStatus();
  SHOW_TEXT(TF_Version());
  SHOW(TF_GetCode(own));
  SHOW_TEXT(TF_Message(own));
  TF_SetPayload(own, "ignored", "on OK");
  TF_SetStatus(own, TF_DATA_LOSS, "gone");
  TF_SetPayload(own, "key", "value");
  TF_ForEachPayload(own, show_payload, "an error");
  SHOW(TF_GetCode(own));
  SHOW_TEXT(TF_Message(own));
  TF_SetStatus(own, TF_OK, "dropped");
  TF_ForEachPayload(own, show_payload, "OK");
  SHOW_TEXT(TF_Message(own));
  for (int number = 0; number < 130; ++number) {
    TF_SetStatusFromIOError(own, number, "file");
    printf("errno %d: %d %s\n", number, TF_GetCode(own), TF_Message(own));
  }
  TF_DeleteStatus(own);
  TF_DeleteStatus(NULL);
}

static void show_buffers(void) {
  TF_Buffer* empty = TF_NewBuffer();
  SHOW(empty->data == NULL && empty->length == 0 && empty->data_deallocator == NULL);
  char text[] = "abc";
  TF_Buffer* copy = TF_NewBufferFromString(text, sizeof text);
  text[0] = 'x';
  SHOW_TEXT((const char*)TF_GetBuffer(copy).data);
  TF_DeleteBuffer(copy);
  TF_DeleteBuffer(empty);
  TF_DeleteBuffer(NULL);
  show_message("ConfigProto", TF_CreateConfig(0, 1, 2));
  show_message("RunOptions", TF_CreateRunOptions(1));
}

static void note_release(void* data, size_t length, void* label) {
  (void)data;
  printf("released %zu bytes of %s\n", length, (const char*)label);
}

static void show_ownership(void) {
  _Alignas(64) float numbers[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  SHOW(TF_TensorDefaultAlignment());
  TF_Tensor* aligned = TF_NewTensor(TF_FLOAT, DIMS(2, 2), numbers, 16, note_release, "aligned");
  TF_Tensor* shifted = TF_NewTensor(TF_FLOAT, DIMS(3), numbers + 1, 12, note_release, "shifted");
  SHOW(TF_NewTensor(TF_FLOAT, DIMS(3), numbers, 8, note_release, "too few") == NULL);
  SHOW(TF_AllocateTensor(TF_FLOAT, DIMS(3), 8) == NULL);
  numbers[1] = 20;
  show_tensor("aligned", aligned);
  show_tensor("shifted", shifted);
  SHOW(TF_TensorIsAligned(shifted));
  SHOW(TF_TensorMaybeMove(aligned) == aligned);
  SHOW(TF_TensorMaybeMove(shifted) == shifted);

  TF_Tensor* bits = TF_AllocateTensor(TF_UINT8, DIMS(0), 0);
  TRY(TF_TensorBitcastFrom(aligned, TF_INT64, bits, DIMS(3), status));
  TRY(TF_TensorBitcastFrom(aligned, TF_INT64, bits, DIMS(2), status));
  TF_DeleteTensor(aligned);
  show_tensor("bits", bits);
  TRY(TF_TensorBitcastFrom(shifted, TF_INT32, bits, DIMS(3, 1), status));
  SHOW(TF_TensorMaybeMove(shifted) == shifted);
  TF_SetShape(bits, DIMS(1, 3));
  show_tensor("bits", bits);
  TF_DeleteTensor(shifted);

  /* Two floats, of which only the first is stored. */
  TF_Buffer proto = {"\x08\x01\x12\x04\x12\x02\x08\x02\x2d\x00\x00\xc0\x3f", 13, NULL};
  TRY(TF_TensorFromProto(&proto, bits, status));
  show_tensor("from a proto", bits);
  proto.length = 11;
  TRY(TF_TensorFromProto(&proto, bits, status));
  TF_DeleteTensor(bits);
  TF_DeleteTensor(NULL);

  TF_Tensor* roomy = TF_AllocateTensor(TF_INT16, NULL, 0, 10);
  memset(TF_TensorData(roomy), 1, 10);
  show_tensor("a scalar with room to spare", roomy);
  TF_DeleteTensor(roomy);
  for (int type = TF_FLOAT; type <= TF_UINT4; ++type) printf("%zu ", TF_DataTypeSize(type));
  printf("are the sizes of the types\n");
}

static void show_string(const TF_TString* text) {
  printf("kind %d, capacity %zu: \"%.*s\"\n", TF_StringGetType(text), TF_StringGetCapacity(text),
         (int)TF_StringGetSize(text), TF_StringGetDataPointer(text));
}

static void show_strings(void) {
  const char* letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const size_t sizes[] = {0, 1, 22, 23, 31, 32, 52, 3};
  TF_TString text;
  TF_StringInit(&text);
  for (int i = 0; i < COUNT(sizes); ++i) {
    TF_StringCopy(&text, letters, sizes[i]);
    show_string(&text);
  }
  TF_StringAssignView(&text, letters, 5);
  show_string(&text);
  /* The inline functions come from headrace's header, and must suit TensorFlow's library too. */
  TF_TString other;
  TF_TString_Init(&other);
  TF_TString_GetMutableDataPointer(&text)[0] = '!';
  TF_TString_Resize(&text, 20, '-');
  TF_TString_Assign(&other, &text);
  TF_TString_Append(&other, &text);
  TF_TString_AppendN(&other, letters, 2);
  TF_TString_Move(&text, &other);
  show_string(&text);
  show_string(&other);
  TF_StringDealloc(&text);
  show_string(&text);
}

void show_values(void) {
  show_statuses();
  show_buffers();
  show_ownership();
  show_strings();
}
