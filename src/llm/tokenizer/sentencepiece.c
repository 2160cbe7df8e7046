/* SentencePiece's tokenizer.model: the few fields of its ModelProto that encoding needs. */
#include "llm/tokenizer/tokenizer.h"

#include <string.h>

/* The field numbers of sentencepiece_model.proto, by message. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TRAINER_TYPE = 3, TRAINER_SPACE_AS_SUFFIX = 24, TRAINER_BOS = 41, TRAINER_EOS = 42 };
enum { NORMALIZER_MAP = 2, NORMALIZER_PREFIX = 3, NORMALIZER_SQUEEZES = 4 };
enum { TYPE_UNIGRAM = 1, TYPE_BPE = 2 };

typedef struct span {
    const char *bytes;
    size_t length;
} span;

typedef struct field {
    uint64_t number, value;
    span contents; /* of a string or a message */
} field;

static kiln_status refuse(void) {
    return kiln_fail(KILN_E_FORMAT, "not a SentencePiece model, or one that is cut off");
}

static kiln_status take_varint(span *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->length; shift += 7) {
        unsigned char byte = (unsigned char)*rest->bytes++;
        rest->length--;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return KILN_OK;
    }
    return refuse();
}

static kiln_status take_field(span *rest, field *taken) {
    enum { VARINT = 0, FIXED_64 = 1, SIZED = 2, FIXED_32 = 5 };
    uint64_t tag, length;
    KILN_TRY(take_varint(rest, &tag));
    *taken = (field){tag >> 3, .contents = {rest->bytes}};
    switch (tag & 7) {
    case VARINT: return take_varint(rest, &taken->value);
    case FIXED_64: length = 8; break;
    case FIXED_32: length = 4; break;
    case SIZED: KILN_TRY(take_varint(rest, &length)); break;
    default: return refuse();
    }
    if (length > rest->length) return refuse();
    if ((tag & 7) == SIZED)
        taken->contents = (span){rest->bytes, length};
    else
        taken->value = kiln_io_little_endian((const unsigned char *)rest->bytes, length);
    *rest = (span){rest->bytes + length, rest->length - length};
    return KILN_OK;
}

/* Reads a message over `fields`, which is indexed by their numbers and holds their defaults. */
static kiln_status read_message(span message, field *fields, size_t count) {
    while (message.length) {
        field next;
        KILN_TRY(take_field(&message, &next));
        if (next.number < count) fields[next.number] = next;
    }
    return KILN_OK;
}

static kiln_status read_piece(kiln_tokenizer *self, int32_t id, span message) {
    field piece[] = {[PIECE_TEXT].contents = {""}, [PIECE_TYPE].value = KILN_PIECE_NORMAL};
    KILN_TRY(read_message(message, piece, KILN_LENGTH(piece)));
    float score;
    memcpy(&score, &piece[PIECE_SCORE].value, sizeof score);
    if (piece[PIECE_TYPE].value == KILN_PIECE_UNKNOWN) self->unknown = id;
    return kiln_set_piece(self, id, piece[PIECE_TEXT].contents.bytes,
                          piece[PIECE_TEXT].contents.length, (int64_t)piece[PIECE_TYPE].value,
                          score);
}

/* Counts the pieces, and with a tokeniser also reads them. */
static kiln_status read_pieces(kiln_tokenizer *self, span model, int64_t *count) {
    for (*count = 0; model.length;) {
        field next;
        KILN_TRY(take_field(&model, &next));
        if (next.number != MODEL_PIECE) continue;
        if (self) KILN_TRY(read_piece(self, (int32_t)*count, next.contents));
        ++*count;
    }
    return *count ? KILN_OK : refuse();
}

static kiln_status read_settings(kiln_tokenizer *self, span bytes) {
    field model[MODEL_NORMALIZER + 1] = {0};
    field trainer[] = {
        [TRAINER_TYPE].value = TYPE_UNIGRAM, [TRAINER_BOS].value = 1, [TRAINER_EOS].value = 2};
    field normalizer[] = {[NORMALIZER_PREFIX].value = true, [NORMALIZER_SQUEEZES].value = true};
    KILN_TRY(read_message(bytes, model, KILN_LENGTH(model)));
    if (!model[MODEL_TRAINER].number || !model[MODEL_NORMALIZER].number) return refuse();
    KILN_TRY(read_message(model[MODEL_TRAINER].contents, trainer, KILN_LENGTH(trainer)));
    KILN_TRY(read_message(model[MODEL_NORMALIZER].contents, normalizer, KILN_LENGTH(normalizer)));
    const char *lacking = trainer[TRAINER_TYPE].value != TYPE_BPE      ? "is not of the type BPE"
                          : normalizer[NORMALIZER_MAP].contents.length ? "maps characters"
                          : trainer[TRAINER_SPACE_AS_SUFFIX].value     ? "ends words with spaces"
                                                                       : NULL;
    if (lacking)
        return kiln_fail(KILN_E_UNAVAILABLE, "Kiln has no SentencePiece tokeniser that %s",
                         lacking);
    self->prefix =
        normalizer[NORMALIZER_PREFIX].value ? KILN_PREFIX_AFTER_SPECIAL : KILN_PREFIX_NEVER;
    self->squeezes_spaces = normalizer[NORMALIZER_SQUEEZES].value;
    self->fuses_unknowns = true;
    uint64_t bos = trainer[TRAINER_BOS].value, eos = trainer[TRAINER_EOS].value;
    if (bos < (uint64_t)self->count) self->before = self->bos = (int32_t)bos;
    if (eos < (uint64_t)self->count) self->eos = (int32_t)eos;
    return KILN_OK;
}

kiln_tokenizer *kiln_tokenizer_from_sentencepiece(const char *bytes, size_t length) {
    span model = {bytes, length};
    int64_t count;
    if (read_pieces(NULL, model, &count) != KILN_OK) return NULL;
    kiln_tokenizer *self = kiln_tokenizer_create(count, false);
    if (!self) return NULL;
    kiln_status status = read_settings(self, model);
    if (status == KILN_OK) status = read_pieces(self, model, &count);
    return kiln_tokenizer_if_ok(self, status == KILN_OK ? kiln_index_pieces(self) : status);
}
