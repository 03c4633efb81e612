"""The worklist's Qt item model, row delegate and thumbnails."""

from functools import partial

from cachetools import LRUCache
from PySide6.QtCore import (
    QAbstractListModel,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    QRect,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QFont, QImage, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from octviewer.classification.results import BScanId, Status
from octviewer.gui import theme
from octviewer.gui.review.badges import STATUS_NAMES, format_opinion, get_badge, get_predicted_badge
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.widgets.images import array_to_qimage
from octviewer.gui.widgets.text import escape_tooltip
from octviewer.gui.workers import LatestTaskRunner
from octviewer.preprocessing.crop import find_crop_region
from octviewer.preprocessing.retina import resample
from octviewer.presentation.deidentification import PrivacyFilter
from octviewer.presentation.formatting import format_review, format_support
from octviewer.presentation.worklist import WorklistItem
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import read_frame

type _Index = QModelIndex | QPersistentModelIndex

ROW_HEIGHT = 58
_THUMBNAIL_SIZE = (72, 46)
_THUMBNAIL_CACHE_SIZE = 600
_ROOT = QModelIndex()
_SINGLE_LINE = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine


class ThumbnailCache(QObject):
    """In memory only, so that no image is written to disk."""

    thumbnail_loaded = Signal(object)
    """With the BScanId."""

    def __init__(self, session: ReviewSession, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._images = LRUCache[BScanId, QImage](_THUMBNAIL_CACHE_SIZE)
        self._runner = LatestTaskRunner(self)
        session.file_changed.connect(lambda bscan_id: self._images.pop(bscan_id, None))
        session.deidentification_changed.connect(self.clear)

    def __contains__(self, bscan_id: BScanId) -> bool:
        return bscan_id in self._images

    def get(self, bscan_id: BScanId) -> QImage | None:
        """Start loading on a miss. Called while painting, so only visible rows are loaded."""
        if bscan_id not in self._images and not self._runner.is_busy:
            task = partial(_load_thumbnail, bscan_id, self._session.privacy_filter)
            self._runner.submit(task, on_result=partial(self._on_loaded, bscan_id))
        return self._images.get(bscan_id)

    def clear(self) -> None:
        self._runner.cancel()
        self._images.clear()

    def _on_loaded(self, bscan_id: BScanId, image: QImage) -> None:
        self._images[bscan_id] = image
        self.thumbnail_loaded.emit(bscan_id)


class WorklistModel(QAbstractListModel):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self.items: list[WorklistItem] = []
        self.session = session

    def set_items(self, items: list[WorklistItem]) -> None:
        """Insert or remove rows only at the end, which preserves scrolling and a mouse drag."""
        old_count = len(self.items)
        if len(items) > old_count:
            self.beginInsertRows(_ROOT, old_count, len(items) - 1)
            self.items = items
            self.endInsertRows()
        elif len(items) < old_count:
            self.beginRemoveRows(_ROOT, len(items), old_count - 1)
            self.items = items
            self.endRemoveRows()
        else:
            self.items = items

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return len(self.items)

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        roles = Qt.ItemDataRole
        if role not in (roles.DisplayRole, roles.ToolTipRole, roles.AccessibleTextRole):
            return None
        item = self.session.privacy_filter(self.items[index.row()])
        title = item.format_title()
        if role == roles.DisplayRole:
            return title
        review = format_review(item.annotations)
        if role == roles.ToolTipRole:
            lines = item.tooltip_path or title, item.prediction.message, review
            return escape_tooltip("\n".join(filter(None, lines)))
        dispute = "the models disagree" if item.is_disputed else None
        parts = title, item.prediction.label, STATUS_NAMES[item.prediction.status], dispute, review
        return ", ".join(filter(None, parts))


class WorklistDelegate(QStyledItemDelegate):
    def __init__(self, model: WorklistModel, thumbnails: ThumbnailCache) -> None:
        super().__init__(model)
        self._model = model
        self._thumbnails = thumbnails

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        item = self._model.items[index.row()]
        session = self._model.session
        rect = option.rect
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(rect, QColor(theme.SELECTED))
            painter.fillRect(rect.left(), rect.top(), 3, rect.height(), QColor(theme.ACCENT))
        image_rect = QRect(rect.left() + 10, rect.top() + 6, *_THUMBNAIL_SIZE)
        painter.fillRect(image_rect, QColor(theme.CANVAS))
        # An image without a prediction may be a scanned document.
        is_hidden = session.is_deidentified and item.prediction.label is None
        if not is_hidden and (image := self._thumbnails.get(item.prediction.key_result.bscan_id)):
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(image_rect, image)
        left = image_rect.right() + 10
        line = QRect(left, rect.top() + 4, rect.right() - left - 6, 17)
        self._draw_text_lines(painter, session.privacy_filter(item), line)
        painter.restore()

    def _draw_text_lines(self, painter: QPainter, item: WorklistItem, line: QRect) -> None:
        prediction = item.prediction
        labels = self._model.session.worklist.labels
        badge = get_predicted_badge(item, labels)
        detail = prediction.message
        if item.correction:
            detail = f"from {badge.text}"
            badge = get_badge(Status.OK, item.correction, labels)
        elif prediction.label:
            detail = format_support(prediction)
            if prediction.overridden_label:
                detail += " found"
            elif item.is_provisional(labels):
                detail += "  checking fluid…"
            elif prediction.status == Status.UNSURE:
                detail += "  low confidence"
            elif prediction.fluid:
                detail += "  fluid"
        title_rect = QRect(line)
        if item.review:
            title_rect.setRight(line.right() - 18)
            mark_rect = line.adjusted(line.width() - 15, 0, 6, 0)
            _draw_text(painter, mark_rect, "✎" if item.correction else "☑", theme.TEXT, 14)
        elide = Qt.TextElideMode.ElideMiddle
        _draw_text(painter, title_rect, item.format_title(), theme.TEXT, 13, elide=elide)
        line.translate(0, 17)
        width = _draw_text(
            painter, line, f"{badge.symbol} {badge.text}", badge.color, 12, bold=True
        )
        _draw_text(painter, line.adjusted(width + 8, 0, 0, 0), detail, theme.TEXT, 12)
        line.translate(0, 16)
        if warning := _format_warning(item):
            width = _draw_text(painter, line, warning, theme.WARNING, 11, bold=True)
            line.setLeft(line.left() + width + 8)
        if item.acquisition_date:  # eliding the middle would garble the date
            elide = Qt.TextElideMode.ElideRight
        _draw_text(painter, line, item.format_subtitle(), theme.MUTED, 11, elide=elide)


def _format_warning(item: WorklistItem) -> str:
    if item.annotations.outdated_review:
        return "↻ Review again"
    if item.second_opinion and item.is_disputed and not item.review:
        return f"≠ {format_opinion(item.second_opinion)}"
    return ""


def _load_thumbnail(bscan_id: BScanId, privacy_filter: PrivacyFilter) -> QImage:
    try:
        image = read_frame(*bscan_id).to_uint8()
    except ScanError:
        return QImage()
    cropped = privacy_filter(image)[find_crop_region(image).slices]
    width, height = (2 * length for length in _THUMBNAIL_SIZE)  # for high-DPI screens
    return array_to_qimage(resample(cropped, (width, height)))


def _draw_text(
    painter: QPainter,
    rect: QRect,
    text: str,
    color: str,
    size_px: int,
    *,
    elide: Qt.TextElideMode = Qt.TextElideMode.ElideRight,
    bold: bool = False,
) -> int:
    """Return the width of the drawn text."""
    font = QFont(painter.font())
    font.setPixelSize(size_px)
    font.setBold(bold)
    painter.setFont(font)
    painter.setPen(QColor(color))
    elided_text = painter.fontMetrics().elidedText(text, elide, rect.width())
    painter.drawText(rect, _SINGLE_LINE, elided_text)
    return painter.fontMetrics().horizontalAdvance(elided_text)
